#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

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

// Makes room for a slot at the end of an arena of `bytes`, and returns where it starts.
inline size_t reserve_slot(const Sizes& sizes, const Launch& launch, size_t& bytes) {
  const size_t start = bytes;
  if (__builtin_add_overflow(bytes, largest(sizes, launch), &bytes))
    fail(ErrorKind::Memory, "out of memory: the arena's size overflows");
  return start;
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
