// The steps of one run of a trace that need its host: the host's own ops, and draws from its generator.
#pragma once

#include <map>
#include <optional>

#include "ir/builder/arg.h"
#include "ir/trace/loops.h"
#include "runtime/interpreter/launch.h"
#include "runtime/system/allocator.h"
#include "runtime/values/host.h"

namespace tiercel {

struct HostedCall {
  struct Operand {
    TensorRef tensor;
    bool is_an_input;  // itself, and not a view of one
  };

  const Node* node;
  int index;  // of the node, in its graph
  std::string reason;
  std::map<int, Arg> registers;   // what the node reads
  std::vector<Operand> operands;  // the tensors among those, one for each window
  std::vector<int> results;       // the trace node for each item of the result, or -1 for None
};

// The items of nested tuples, in order.
void add_leaves(const Value& value, std::vector<const Value*>& leaves);
// Whether each leaf is None, or a tensor on the CPU that shares memory with no other and with no argument.
bool are_new_tensors(std::span<const Value* const> leaves, const Value::List& args, const Host::Keywords& kwargs);

// False for a host's op, which has an event of its own, and for what only keeps such steps in order.
bool is_own_work(const TraceNode& node);

// It is made and destroyed attached to its host, and runs steps either way.
class HostSteps {
 public:
  // The host's op gave other results than were recorded, or kept an operand. The run has had no effect.
  struct Surprise {
    int node;  // of the graph
  };

  // With no `function`, it emits no events.
  HostSteps(Host& host, std::span<const Tensor* const> inputs, std::span<Tensor> outputs,
            std::optional<std::string_view> function)
      : host_(host), inputs_(inputs), outputs_(outputs), function_(function) {}

  // For a HostResult it changes the node's address. The host may borrow what lies in `arena`.
  void run(const Trace& trace, int id, std::span<const StridedWindow> windows, std::span<std::byte*> memory,
           const Launch& launch, Workspace* arena = nullptr);
  // Nothing reads this HostResult any more.
  void release(int id);
  // Each output that is a host's result becomes that tensor.
  void hand_over_outputs();

 private:
  class Lender;

  void run_op(const Trace& trace, const HostedCall& call, std::span<const StridedWindow> windows,
              std::span<std::byte* const> memory, const Launch& launch, Workspace* arena);
  const Tensor* tensor_behind(const Trace& trace, int id) const;
  void place_result(const Trace& trace, int id, std::span<std::byte*> memory, const Launch& launch);

  Host& host_;
  std::span<const Tensor* const> inputs_;
  std::span<Tensor> outputs_;
  std::optional<std::string_view> function_;
  std::map<int, Tensor> results_;                      // by node
  std::vector<Tensor> released_;                       // until it is next attached
  std::vector<std::pair<size_t, Tensor>> as_outputs_;  // by place
  std::unique_ptr<Generator> first_generator_;         // as the first draw found it
};

}  // namespace tiercel
