// From a trace to machine code.
#pragma once

#include <functional>
#include <memory>
#include <variant>

#include "ir/passes/passes.h"
#include "jit/kernel_context.h"
#include "jit/machine_code.h"
#include "jit/memory_plan.h"

namespace tiercel {

struct KernelStep {
  std::shared_ptr<const MachineCode> code;
  std::vector<KernelArgument> arguments;
  Sym tasks, cost, scratch_bytes;
};

struct RoutineStep {
  int node;
  std::vector<StridedWindow> windows;
};

struct CheckStep {
  int node;
};

struct CompiledTrace {
  Trace trace;  // after the passes
  MemoryPlan memory;
  std::vector<std::variant<KernelStep, RoutineStep, CheckStep>> steps;
  int kernels_compiled = 0, kernels_reused = 0;
};

// Receives the text of a stage ("loops", "kernels" or "asm"). It calls `text` only if it wants that stage.
using StageDump = std::function<void(std::string_view stage, const std::function<std::string()>& text)>;

CompiledTrace compile(Trace trace, int threads, const NodeEvaluator& evaluate_constant, const StageDump& dump);

}  // namespace tiercel
