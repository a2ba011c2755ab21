#include "jit/cuda/pipeline.h"

#include "ir/passes/verify.h"
#include "jit/cuda/schedule.h"
#include "jit/trace_passes.h"

namespace tiercel::cuda {

// Intermediates keep eager's layouts, which are what the libraries expect.
CompiledTrace compile(Trace trace, const NodeEvaluator& evaluate_constant) {
  run_pass(trace, "CSE", eliminate_common_subexpressions);
  run_pass(trace, "folding", fold_constants, evaluate_constant);
  run_pass(trace, "DCE", eliminate_dead_code);
  run_pass(trace, "regrouping", regroup_updates);
  run_pass(trace, "inlining", inline_maps);
  run_pass(trace, "splitting reductions", split_long_reductions, reduction_parts);
  const std::vector<Step> steps = fuse(trace, Contractions::LeftToRoutines);
  CompiledTrace compiled{.memory = plan_memory(trace, steps)};
  add_steps(compiled, trace, steps,
            [](const Step& step, const std::string& name) { return write_kernel(std::get<Nest>(step), name); });
  compiled.trace = std::move(trace);
  return compiled;
}

}  // namespace tiercel::cuda
