#pragma once

#include <boost/container/small_vector.hpp>
#include <cstddef>
#include <cstdint>
#include <span>

#include "jit/kernel_context.h"
#include "jit/memory_plan.h"
#include "jit/step_summary.h"
#include "runtime/allocator.h"
#include "runtime/events.h"
#include "runtime/interruption.h"

namespace tiercel {

// Gets each step of a run in turn, and calls `work` to do it.
using StepObserver =
    std::function<void(const std::shared_ptr<const StepSummary>& step, Tier tier, const std::function<void()>& work)>;

// What any tier needs to run a trace once.
struct Launch {
  std::span<std::byte* const> inputs;   // by slot
  std::span<std::byte* const> outputs;  // in the order of the trace's outputs
  std::span<const int64_t> symbols;
  int threads = 1;
  StopSignal stop;
  const StepObserver* observer = nullptr;
};

inline size_t largest(const Sizes& sizes, const Launch& launch) {
  int64_t bytes = 0;
  for (const Sym& size : sizes) bytes = std::max(bytes, size.evaluate(launch.symbols));
  return aligned(bytes);
}

using SlotOffsets = boost::container::small_vector<size_t, 32>;

// Makes room for the slots at the end of an arena of `bytes`.
inline SlotOffsets reserve_slots(const MemoryPlan& plan, const Launch& launch, size_t& bytes) {
  SlotOffsets offsets;
  for (const Sizes& slot : plan.slots) {
    offsets.push_back(bytes);
    if (__builtin_add_overflow(bytes, largest(slot, launch), &bytes))
      fail(ErrorKind::Memory, "out of memory: the arena's size overflows");
  }
  return offsets;
}

// Gives `memory` the address of each trace node. `constant_at` knows those of the Constants.
template <typename ConstantAt>
void place_nodes(const MemoryPlan& plan, const Launch& launch, std::byte* arena, const SlotOffsets& slots,
                 const ConstantAt& constant_at, std::span<std::byte*> memory) {
  for (const auto [node, region, index] : plan.placements) {
    switch (region) {
      case Placement::Region::Input: memory[node] = launch.inputs[index]; break;
      case Placement::Region::Output: memory[node] = launch.outputs[index]; break;
      case Placement::Region::Constant: memory[node] = constant_at(index); break;
      case Placement::Region::Arena: memory[node] = arena + slots[index]; break;
    }
  }
}

inline int64_t value_of(const KernelArgument& argument, const Launch& launch, std::span<std::byte* const> memory) {
  return argument.scalar ? static_cast<int64_t>(evaluate(argument.scalar, launch.symbols))
                         : reinterpret_cast<int64_t>(memory[argument.node]);
}

// `value` is what the Check has found.
inline void raise_if_offended(const TraceNode& check, int64_t value, const Launch& launch) {
  if (value == kNoOffender) return;
  const Site& site = *check.origin.back();
  fail(check.error, "{}{}{}: {}", site.source, site.source.empty() ? "" : ": ", site.op,
       fmt::format(fmt::runtime(check.message), value, check.limit.evaluate(launch.symbols)));
}

// `memory` holds the address of each trace node.
inline void run_check(const TraceNode& check, std::span<std::byte* const> memory, const Launch& launch) {
  const Expr& found = check.body;
  raise_if_offended(
      check,
      is_constant(found) ? static_cast<int64_t>(found->bits) : *reinterpret_cast<const int64_t*>(memory[found->id]),
      launch);
}

}  // namespace tiercel
