#include "runtime/plan.h"

#include <algorithm>
#include <cstring>

#include "jit/policy.h"
#include "runtime/allocator.h"
#include "runtime/events.h"
#include "runtime/interpreter.h"
#include "runtime/routines.h"
#include "runtime/threads.h"
#include "runtime/value.h"

namespace tiercel {
namespace {

size_t largest(const Sizes& sizes, const Launch& launch) {
  int64_t bytes = 0;
  for (const Sym& size : sizes) bytes = std::max(bytes, size.evaluate(launch.symbols));
  return aligned(bytes);
}

// One call's pieces of the workspace.
struct Run {
  const Trace& trace;
  const Launch& launch;
  std::span<std::byte*> memory;  // by node
  int64_t* arguments;
  std::byte* scratch;
  size_t scratch_per_thread;

  void operator()(const KernelStep& step) const {
    int64_t* next = arguments;
    for (const KernelArgument& argument : step.arguments) {
      *next++ = argument.scalar ? static_cast<int64_t>(evaluate(argument.scalar, launch.symbols))
                                : reinterpret_cast<int64_t>(memory[argument.node]);
    }
    const bool parallel = launch.threads > 1 && step.cost.evaluate(launch.symbols) >= policy::kLeastParallelCost;
    parallel_for(parallel ? launch.threads : 1, step.tasks.evaluate(launch.symbols),
                 [&](int thread, int64_t begin, int64_t end) {
                   step.code->function(arguments, begin, end, scratch + thread * scratch_per_thread);
                 });
  }

  void operator()(const RoutineStep& step) const {
    run_routine(trace.nodes[step.node].routine, step.windows, memory, launch);
  }
  void operator()(const CheckStep& step) const { run_check(trace.nodes[step.node], memory, launch); }
};

}  // namespace

Plan::Plan(const Trace& trace, std::string_view function)
    : compiled_(
          compile(trace, omp_get_max_threads(), evaluate_constant, [&](std::string_view stage, const std::function<std::string()>& text) {
            if (wants_dump(stage))
              emit({.kind = Event::Kind::Dump, .function = function, .detail = text(), .stage = stage});
          })) {
  for (const auto& step : compiled_.steps) {
    const auto* kernel = std::get_if<KernelStep>(&step);
    if (!kernel) continue;
    most_arguments_ = std::max(most_arguments_, kernel->arguments.size());
    if (std::ranges::none_of(scratch_sizes_, [&](const Sym& size) { return same(size, kernel->scratch_bytes); })) {
      scratch_sizes_.push_back(kernel->scratch_bytes);
    }
  }
}

void Plan::run(const Launch& launch) const {
  const Trace& trace = compiled_.trace;
  const size_t arguments_at = aligned(trace.nodes.size() * sizeof(std::byte*));
  const size_t scratch_at = arguments_at + aligned(most_arguments_ * sizeof(int64_t));
  const size_t scratch_per_thread = largest(scratch_sizes_, launch);
  size_t bytes = scratch_at + scratch_per_thread * launch.threads;
  boost::container::small_vector<size_t, 32> slots_at;
  for (const Sizes& slot : compiled_.memory.slots) {
    slots_at.push_back(bytes);
    if (__builtin_add_overflow(bytes, largest(slot, launch), &bytes)) fail("out of memory: the arena's size overflows");
  }
  const Workspace workspace(Workspace::Purpose::Arena, bytes);
  const Run run{trace,
                launch,
                {reinterpret_cast<std::byte**>(workspace.data()), trace.nodes.size()},
                reinterpret_cast<int64_t*>(workspace.data() + arguments_at),
                workspace.data() + scratch_at,
                scratch_per_thread};
  for (const auto [node, region, index] : compiled_.memory.placements) {
    switch (region) {
      case Placement::Region::Input: run.memory[node] = launch.inputs[index]; break;
      case Placement::Region::Output: run.memory[node] = launch.outputs[index]; break;
      case Placement::Region::Constant: run.memory[node] = trace.nodes[index].contents->data(); break;
      case Placement::Region::Arena: run.memory[node] = workspace.data() + slots_at[index]; break;
    }
  }
  for (const auto& step : compiled_.steps) std::visit(run, step);
  for (const auto [input, value] : compiled_.memory.copies) {
    std::memcpy(run.memory[input], run.memory[value], trace.nodes[value].bytes().evaluate(launch.symbols));
  }
}

}  // namespace tiercel
