// From a trace to kernels.
#pragma once

#include <functional>
#include <memory>
#include <variant>

#include "ir/passes/passes.h"
#include "jit/kernel.h"
#include "jit/kernel_context.h"
#include "jit/memory_plan.h"
#include "jit/step_summary.h"

namespace tiercel {

struct KernelStep {
  std::shared_ptr<Kernel> kernel;
  std::vector<KernelArgument> arguments;
  Sym tasks, cost, scratch_bytes;
  bool needs_barrier = true;  // it touches memory that the steps since the last barrier do, and one of them writes
};

struct RoutineStep {
  int node;
  std::vector<StridedWindow> windows;
};

struct CheckStep {
  int node;
};

struct CompiledTrace {
  Trace trace;        // after the passes
  Trace preparation;  // see jit/freezing.h
  MemoryPlan memory;
  std::vector<std::variant<KernelStep, RoutineStep, CheckStep>> steps;
  std::vector<std::shared_ptr<const StepSummary>> summaries;  // by step
};

// Receives the text of a stage ("loops", "kernels", "asm" or "llvm"). It calls `text` only if it wants that stage.
using StageDump = std::function<void(std::string_view stage, const std::function<std::string()>& text)>;

// The kernels have no machine code yet, unless another plan shares them. `frozen` is by slot, or empty.
CompiledTrace compile(Trace trace, const CpuTarget& target, const std::vector<bool>& frozen,
                      const NodeEvaluator& evaluate_constant, const StageDump& dump);

}  // namespace tiercel
