// From a trace to CUDA kernels. Products, convolutions and sorts stay routines, for a library to run.
#pragma once

#include "jit/cuda/emitter.h"
#include "jit/pipeline.h"

namespace tiercel::cuda {

struct CompiledTrace {
  Trace trace;  // after the passes
  MemoryPlan memory;
  std::vector<std::variant<Kernel, RoutineStep, CheckStep>> steps;
  std::vector<std::shared_ptr<const StepSummary>> summaries;  // by step
};

CompiledTrace compile(Trace trace, const NodeEvaluator& evaluate_constant);

}  // namespace tiercel::cuda
