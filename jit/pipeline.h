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
#include "jit/verify/plan_verifier.h"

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
  std::optional<PlanVerifier> verifier;                       // see ir/passes/verify.h
};

// Fills in the steps and the summaries, for any target. `lower` makes a kernel of a step and its name.
template <typename Compiled, typename Lower>
void add_steps(Compiled& compiled, const Trace& trace, const std::vector<Step>& steps, const Lower& lower) {
  for (const Step& step : steps) {
    const std::string& name = compiled.summaries.emplace_back(summarize(trace, step))->name;
    if (!std::holds_alternative<int>(step)) {
      compiled.steps.emplace_back(lower(step, name));
    } else if (const int id = std::get<int>(step); trace.nodes[id].kind == TraceNode::Kind::Call) {
      compiled.steps.emplace_back(RoutineStep{id, strided_windows(trace, id)});
    } else {
      compiled.steps.emplace_back(CheckStep{id});
    }
  }
}

// Receives the text of a stage ("loops", "kernels", "asm" or "llvm"). It calls `text` only if it wants that stage.
using StageDump = std::function<void(std::string_view stage, const std::function<std::string()>& text)>;

// The kernels have no machine code yet, unless another plan shares them. `frozen` is by slot, or empty.
CompiledTrace compile(Trace trace, const CpuTarget& target, const std::vector<bool>& frozen,
                      const NodeEvaluator& evaluate_constant, const StageDump& dump);

}  // namespace tiercel
