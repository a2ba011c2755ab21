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
  for (const Step& step : steps) {
    if (const auto* nest = std::get_if<Nest>(&step)) {
      compiled.steps.emplace_back(emit(*nest, summarize(trace, step)->name));
    } else if (const int id = std::get<int>(step); trace.nodes[id].kind == TraceNode::Kind::Call) {
      compiled.steps.emplace_back(RoutineStep{id, strided_windows(trace, id)});
    } else {
      compiled.steps.emplace_back(CheckStep{id});
    }
  }
  compiled.trace = std::move(trace);
  return compiled;
}

}  // namespace tiercel::cuda
