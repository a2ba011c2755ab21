// From a trace to CUDA kernels. Products, convolutions and sorts stay routines, for a library to run.
#pragma once

#include "jit/cuda/emitter.h"
#include "jit/loops/plan_steps.h"
#include "jit/passes/pass_list.h"

namespace tiercel::cuda {

using CompiledTrace = PlanSteps<Kernel>;

CompiledTrace compile(Trace trace, const NodeEvaluator& evaluate_constant, const StageDump& dump = no_dump);

}  // namespace tiercel::cuda
