// The host of a script's graph. It notes what a call changes, so that the call can be undone and left to Python.
#pragma once

#include "runtime/python/host/torch_host.h"

namespace tiercel::python {

// A node that calls one of PyTorch's functions as the program did has these operands before that function's own.
enum HostedOperand : uint8_t { kCallable, kWrites, kAutocast, kFirstArgument };

// What a signal's handler raised. Running the call again would lose it.
struct Interruption {
  nb::python_error error;
};

// It serves this thread's replay for as long as it lives.
class Journal {
 public:
  explicit Journal(nb::handle generators);
  ~Journal();
  Journal(const Journal&) = delete;
  Journal& operator=(const Journal&) = delete;

  void keep(const Value& value);
  // Its writes are all past its end.
  void spare(const Value& tensor);
  void keep_generators();
  void undo();

 private:
  Journal* outer_;
  nb::handle generators_;
  std::vector<std::pair<nb::object, nb::object>> states_, copies_;
};

class ReplayHost final : public TorchHost {
 public:
  static ReplayHost& instance();

  void before_early_write(const Tensor& tensor) override;
  Value run_op(const Node& node, const Value::List& args, const Keywords& kwargs) override;
  void advance_generator(const std::function<void(Generator&)>& draw) override;
  void poll() override;

 private:
  ReplayHost();

  Helper call_under_autocast_;
};

}  // namespace tiercel::python
