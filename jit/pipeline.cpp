#include "jit/pipeline.h"

#include "jit/contractions/passes.h"
#include "jit/freezing.h"
#include "jit/llvm/module_text.h"
#include "jit/lowering.h"
#include "jit/trace_passes.h"
#include "jit/x86/baseline.h"

namespace tiercel {
namespace {

KernelStep lower_step(const Step& step, const CpuTarget& target, const StageDump& dump, bool needs_barrier) {
  dump("loops", [&] { return to_string(step); });
  LoweredKernel kernel = lower_for_cpu(step, target);
  dump("kernels", [&] { return to_string(kernel.ir); });
  if (target.has_baseline()) dump("asm", [&] { return x86::assembly_of(kernel.ir, target.isa); });
  dump("llvm", [&] { return llvm::module_text(kernel.ir, target.isa); });
  return {Kernel::shared(std::move(kernel.ir), target),
          std::move(kernel.arguments),
          kernel.tasks,
          kernel.cost,
          kernel.scratch_bytes,
          needs_barrier};
}

}  // namespace

CompiledTrace compile(Trace trace, const CpuTarget& target, const std::vector<bool>& frozen,
                      const NodeEvaluator& evaluate_constant, const StageDump& dump) {
  CompiledTrace compiled;
  eliminate_common_subexpressions(trace);
  fold_constants(trace, evaluate_constant);
  eliminate_dead_code(trace);
  prepare_contractions(trace);
  inline_maps(trace);
  choose_layouts(trace);
  if (!frozen.empty()) compiled.preparation = freeze(trace, frozen);
  split_long_reductions(trace);
  const std::vector<Step> steps = fuse(trace);

  compiled.memory = plan_memory(trace, steps);
  const std::vector<bool> barriers = find_barriers(trace, steps, compiled.memory);
  for (const Step& step : steps) {
    if (!std::holds_alternative<int>(step)) {
      compiled.steps.emplace_back(lower_step(step, target, dump, barriers[compiled.steps.size()]));
    } else if (const int id = std::get<int>(step); trace.nodes[id].kind == TraceNode::Kind::Call) {
      compiled.steps.emplace_back(RoutineStep{id, strided_windows(trace, id)});
    } else {
      compiled.steps.emplace_back(CheckStep{id});
    }
  }
  compiled.trace = std::move(trace);
  return compiled;
}

}  // namespace tiercel
