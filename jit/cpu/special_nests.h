// Nests that move values between lanes. Each gives nothing for a nest that is not of its kind, or too small to gain.
#pragma once

#include <optional>

#include "jit/cpu/lanes/kernel_context.h"
#include "jit/cpu/schedule.h"

namespace tiercel {

// A scan along the axis that is consecutive in memory.
std::optional<LoweredKernel> lower_scan(const CpuSchedule& schedule, int lanes);
// Maps that store along one axis and load along another.
std::optional<LoweredKernel> lower_transposition(const CpuSchedule& schedule, int lanes);

}  // namespace tiercel
