#include "jit/cuda/pipeline.h"

#include "jit/cuda/schedule.h"

namespace tiercel::cuda {

CompiledTrace compile(Trace trace, const NodeEvaluator& evaluate_constant, const StageDump& dump) {
  run_passes(trace, {evaluate_constant, Contractions::LeftToRoutines, reduction_parts}, dump);
  const std::vector<Step> steps = fuse(trace, Contractions::LeftToRoutines);
  CompiledTrace compiled{std::move(trace)};
  compiled.memory = plan_memory(compiled.trace, steps);
  compiled.add_steps(
      steps, [](const Step& step, const std::string& name) { return write_kernel(std::get<Nest>(step), name); });
  return compiled;
}

}  // namespace tiercel::cuda
