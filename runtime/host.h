// What Tiercel asks of the program it runs in. This base class is the host of a plain C++ program; Python's overrides
// it so that PyTorch allocates whatever PyTorch will see, and runs the ops that Tiercel lacks.
#pragma once

#include <functional>
#include <string>

#include "ir/error.h"
#include "ir/graph.h"
#include "runtime/value.h"

namespace tiercel {

class Host {
 public:
  using Keywords = std::vector<std::pair<std::string, Value>>;

  virtual ~Host() = default;

  // The strides are dense.
  virtual Tensor allocate(DType dtype, const Dims& sizes, const Dims& strides);
  // The offset counts from the base's first element.
  virtual Tensor view(const Tensor& base, const Dims& sizes, const Dims& strides, int64_t offset, bool detached);
  virtual void note_write(const Tensor& /*tensor*/) {}

  // Runs an op that Tiercel refused for the given reason. A host with no ops of its own raises that reason.
  virtual Value run_op(const Node& node, const Value::List& args, const Keywords& kwargs, const Error& refusal);

  virtual int threads();
  // Runs long work that touches none of the host's objects.
  virtual void run_detached(const std::function<void()>& work) { work(); }
  virtual void warn(const std::string& message);
};

Host& default_host();

}  // namespace tiercel
