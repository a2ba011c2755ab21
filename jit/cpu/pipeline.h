// From a trace to kernels for a CPU.
#pragma once

#include "jit/code/kernel.h"
#include "jit/cpu/verify/plan_verifier.h"
#include "jit/loops/plan_steps.h"
#include "jit/passes/pass_list.h"

namespace tiercel {

struct KernelStep {
  std::shared_ptr<Kernel> kernel;
  std::vector<KernelArgument> arguments;
  Sym tasks, cost, largest_task, scratch_bytes;
  bool needs_barrier = true;  // it touches memory that the steps since the last barrier do, and one of them writes
};

struct CompiledTrace : PlanSteps<KernelStep> {
  Trace preparation;                     // see jit/passes/freezing.h
  std::optional<PlanVerifier> verifier;  // see ir/trace/verify.h
};

// The kernels have no machine code yet, unless another plan shares them. `frozen` is by slot, or empty.
// After the passes' stages come "loops", "kernels", "asm" and "llvm".
CompiledTrace compile(Trace trace, const CpuTarget& target, const std::vector<bool>& frozen,
                      const NodeEvaluator& evaluate_constant, const StageDump& dump);

}  // namespace tiercel
