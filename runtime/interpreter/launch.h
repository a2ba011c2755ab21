#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "jit/loops/step_summary.h"
#include "runtime/events/events.h"
#include "runtime/system/interruption.h"

namespace tiercel {

class HostSteps;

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
  HostSteps* host_steps = nullptr;  // if the trace has routines that need its host
};

}  // namespace tiercel
