#include "jit/pipeline.h"

#include <algorithm>

#include "jit/contractions/passes.h"
#include "jit/freezing.h"
#include "jit/llvm/module_text.h"
#include "jit/lowering.h"
#include "jit/policy.h"
#include "jit/step_pattern.h"
#include "jit/trace_passes.h"
#include "jit/x86/baseline.h"

namespace tiercel {
namespace {

// Layers repeat, so each pattern is lowered once.
class StepLowering {
 public:
  StepLowering(const CpuTarget& target, const StageDump& dump) : target_(target), dump_(dump) {}

  KernelStep operator()(const Step& step, const std::string& name, bool needs_barrier) {
    dump_("loops", [&] { return fmt::format("# {}\n{}", name, to_string(step)); });
    const StepPattern pattern = pattern_of(step);
    auto found = lowered_.find(pattern.fingerprint);
    if (found == lowered_.end())
      found = lowered_.try_emplace(pattern.fingerprint, pattern.nodes, lower(step, name)).first;
    const auto& [nodes, first] = found->second;
    KernelStep result = first;
    result.needs_barrier = needs_barrier;
    for (KernelArgument& argument : result.arguments) {
      if (!argument.scalar) argument.node = pattern.nodes[std::ranges::find(nodes, argument.node) - nodes.begin()];
    }
    return result;
  }

 private:
  KernelStep lower(const Step& step, const std::string& name) const {
    LoweredKernel kernel = lower_for_cpu(step, target_);
    dump_("kernels", [&] { return fmt::format("# {}\n{}", name, to_string(kernel.ir)); });
    if (target_.has_baseline())
      dump_("asm", [&] { return fmt::format("; {}\n{}", name, x86::assembly_of(kernel.ir, target_.isa)); });
    dump_("llvm", [&] { return fmt::format("; {}\n{}", name, llvm::module_text(kernel.ir, target_.isa)); });
    return {Kernel::shared(std::move(kernel.ir), target_, name), std::move(kernel.arguments), kernel.tasks, kernel.cost,
            kernel.scratch_bytes};
  }

  const CpuTarget& target_;
  const StageDump& dump_;
  std::map<Fingerprint, std::pair<std::vector<int>, KernelStep>> lowered_;
};

}  // namespace

CompiledTrace compile(Trace trace, const CpuTarget& target, const std::vector<bool>& frozen,
                      const NodeEvaluator& evaluate_constant, const StageDump& dump) {
  CompiledTrace compiled;
  eliminate_common_subexpressions(trace);
  fold_constants(trace, evaluate_constant);
  eliminate_dead_code(trace);
  regroup_updates(trace);
  prepare_contractions(trace);
  inline_maps(trace);
  choose_layouts(trace);
  if (!frozen.empty()) compiled.preparation = freeze(trace, frozen);
  split_long_reductions(trace, [](int64_t results, int64_t length, bool /*goes_down_columns*/) {
    return results < policy::kFewResults && length >= policy::kLeastSplitReduction ? policy::kReductionParts : 1;
  });
  const std::vector<Step> steps = fuse(trace);

  compiled.memory = plan_memory(trace, steps);
  const std::vector<bool> barriers = find_barriers(trace, steps, compiled.memory);
  StepLowering lower_step(target, dump);
  add_steps(compiled, trace, steps, [&](const Step& step, const std::string& name) {
    return lower_step(step, name, barriers[compiled.steps.size()]);
  });
  compiled.trace = std::move(trace);
  return compiled;
}

}  // namespace tiercel
