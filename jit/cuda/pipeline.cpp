#include "jit/cuda/pipeline.h"

#include "jit/cuda/schedule.h"
#include "jit/trace_passes.h"

namespace tiercel::cuda {

// Intermediates keep eager's layouts, which are what the libraries expect.
CompiledTrace compile(Trace trace, const NodeEvaluator& evaluate_constant) {
  eliminate_common_subexpressions(trace);
  fold_constants(trace, evaluate_constant);
  eliminate_dead_code(trace);
  regroup_updates(trace);
  inline_maps(trace);
  split_long_reductions(trace, reduction_parts);
  const std::vector<Step> steps = fuse(trace, Contractions::LeftToRoutines);
  CompiledTrace compiled{.memory = plan_memory(trace, steps)};
  add_steps(compiled, trace, steps,
            [](const Step& step, const std::string& name) { return write_kernel(std::get<Nest>(step), name); });
  compiled.trace = std::move(trace);
  return compiled;
}

}  // namespace tiercel::cuda
