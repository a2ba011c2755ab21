#include "runtime/interpreter/interpreter.h"

#include <cstring>

#include "runtime/interpreter/checks.h"
#include "runtime/interpreter/decoded_product.h"
#include "runtime/interpreter/host_steps.h"
#include "runtime/interpreter/node_evaluator.h"
#include "runtime/interpreter/routines.h"
#include "runtime/system/allocator.h"

namespace tiercel {
namespace {

using Kind = TraceNode::Kind;

struct Lifetimes {
  std::vector<std::vector<int>>
      expiring;                 // for each place in the sequence, the nodes that are needed no longer after it
  std::vector<bool> is_unread;  // by place. Such are the floats that a product decodes for itself
};

Lifetimes lifetimes_of(const Trace& trace) {
  std::vector<std::vector<int>> expiring(trace.sequence.size());
  std::vector<bool> is_unread(trace.sequence.size());
  const std::vector<bool> pinned = trace.pinned();
  std::vector<bool> needed_later(trace.nodes.size());
  for (const Commit& commit : trace.commits) needed_later[trace.home_of(commit.value)] = true;
  for (size_t place = trace.sequence.size(); place-- > 0;) {
    const int id = trace.sequence[place];
    is_unread[place] = trace.nodes[id].kind == Kind::Map && !needed_later[id] && !pinned[id];
    if (is_unread[place]) continue;
    for (const int read : trace.nodes[id].reads()) {
      const int home = trace.home_of(read);
      if (!needed_later[home]) expiring[place].push_back(home);
      needed_later[home] = true;
    }
  }
  return {std::move(expiring), std::move(is_unread)};
}

bool lies_inside(const Trace& trace, const StridedWindow& window, std::span<const int64_t> symbols) {
  if (product(window.sizes).evaluate(symbols) == 0) return true;
  int64_t least = window.offset.evaluate(symbols), greatest = least;
  for (size_t dim = 0; dim < window.sizes.size(); ++dim) {
    const int64_t reach = ((window.sizes[dim] - 1) * window.strides[dim]).evaluate(symbols);
    (reach < 0 ? least : greatest) += reach;
  }
  return least >= 0 && greatest < trace.nodes[window.node].numel().evaluate(symbols);
}

void run_node(const Trace& trace, int id, std::span<std::byte*> memory, const Launch& launch) {
  const TraceNode& node = trace.nodes[id];
  if (node.has_no_work()) return;
  if (node.kind == Kind::Check) {
    run_check(node, memory, launch);
  } else if (node.kind == Kind::Call) {
    const std::vector<StridedWindow> windows = strided_windows(trace, id);
    for (const StridedWindow& window : windows) {
      if (!lies_inside(trace, window, launch.symbols)) report_stray(node);
    }
    if (node.calls<routine::DecodedMatMul>()) return run_decoded_product(trace, id, memory, launch);
    needs_host(node.routine) ? launch.host_steps->run(trace, id, windows, memory, launch)
                             : run_routine(node.routine, windows, memory, launch);
  } else {
    evaluate_node(trace, id, memory, launch);
  }
}

}  // namespace

void interpret(const Trace& trace, const Launch& launch) {
  std::vector<std::byte*> memory(trace.nodes.size());
  std::vector<Buffer> owned(trace.nodes.size());
  for (size_t i = 0; i < trace.outputs.size(); ++i) memory[trace.home_of(trace.outputs[i])] = launch.outputs[i];
  const auto [expiring, is_unread] = lifetimes_of(trace);
  for (size_t place = 0; place < trace.sequence.size(); ++place) {
    if (is_unread[place]) continue;
    const int id = trace.sequence[place];
    const TraceNode& node = trace.nodes[id];
    if (node.kind == Kind::Input) {
      memory[id] = launch.inputs[node.slot];
    } else if (node.kind == Kind::Constant) {
      memory[id] = node.contents->data();
    } else if (node.kind == Kind::Scatter) {
      memory[id] = memory[node.target->id];
    } else if (!memory[id] && node.kind != Kind::Check && !node.calls<routine::HostResult>()) {
      owned[id] = allocate(node.bytes().evaluate(launch.symbols));
      memory[id] = owned[id].get();
    }
    if (launch.observer && !node.has_no_work() && is_own_work(node)) {
      (*launch.observer)(summarize(trace, LoneNode{id}), Tier::Interpreter,
                         [&] { run_node(trace, id, memory, launch); });
    } else {
      run_node(trace, id, memory, launch);
    }
    launch.stop.check();
    for (const int dead : expiring[place]) {
      owned[dead].reset();
      if (trace.nodes[dead].calls<routine::HostResult>()) launch.host_steps->release(dead);
    }
  }
  for (const auto [input, value] : trace.commits) {
    if (memory[value] != memory[input])
      std::memcpy(memory[input], memory[value], trace.nodes[value].bytes().evaluate(launch.symbols));
  }
}

void evaluate_constant(const Trace& trace, int id, std::byte* out) {
  // It is left unset, since a long trace may have many constants.
  const auto memory = std::make_unique_for_overwrite<std::byte*[]>(trace.nodes.size());
  for (const int read : trace.nodes[id].reads()) memory[read] = trace.nodes[read].contents->data();
  memory[id] = out;
  evaluate_node(trace, id, {memory.get(), trace.nodes.size()}, {});
}

}  // namespace tiercel
