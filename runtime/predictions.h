// The dtypes, sizes and strides that the recorder gave each op's results in the recorded call, for the host's own
// results to be checked against.
#pragma once

#include <map>

#include "ir/arg.h"
#include "runtime/value.h"

namespace tiercel {

class Predictions {
 public:
  void add(int step, const Arg& result);
  bool fit(int step, const Value& result) const;

 private:
  std::map<int, std::vector<TensorData>> by_step_;
};

}  // namespace tiercel
