// The dtypes, sizes and strides that the recorder gave each op's results in the recorded call, for the host's own
// results to be checked against.
#pragma once

#include <map>

#include "ir/builder/arg.h"
#include "runtime/values/value.h"

namespace tiercel {

class Predictions {
 public:
  void add(int step, const Arg& result);
  bool fit(int step, const Value& result) const;

 private:
  std::map<int, std::vector<TensorData>> by_step_;
};

}  // namespace tiercel
