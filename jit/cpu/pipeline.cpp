#include "jit/cpu/pipeline.h"

#include <algorithm>

#include "ir/trace/verify.h"
#include "jit/cpu/lowering.h"
#include "jit/llvm/module_text.h"
#include "jit/loops/step_pattern.h"
#include "jit/policy.h"
#include "jit/x86/baseline.h"

namespace tiercel {
namespace {

int64_t reduction_parts(int64_t results, int64_t length, bool /*goes_down_columns*/) {
  return results < policy::kFewResults && length >= policy::kLeastSplitReduction ? policy::kReductionParts : 1;
}

// Layers repeat, so each pattern is lowered once.
class StepLowering {
 public:
  StepLowering(const Trace& trace, const CpuTarget& target, const StageDump& dump,
               std::optional<PlanVerifier>& verifier)
      : trace_(trace), target_(target), dump_(dump), verifier_(verifier) {}

  KernelStep operator()(const Step& step, const std::string& name, bool needs_barrier) {
    dump_("loops", [&] { return fmt::format("# {}\n{}", name, to_string(step)); });
    const StepPattern pattern = pattern_of(step);
    auto found = lowered_.find(pattern.fingerprint);
    if (found == lowered_.end()) found = lowered_.emplace(pattern.fingerprint, lower(step, name, pattern.nodes)).first;
    const auto& [nodes, first, to_verify] = found->second;
    KernelStep result = first;
    result.needs_barrier = needs_barrier;
    for (KernelArgument& argument : result.arguments) {
      if (!argument.scalar) argument.node = pattern.nodes[std::ranges::find(nodes, argument.node) - nodes.begin()];
    }
    if (verifier_) verifier_->add(trace_, to_verify, name, result.arguments, writes_of(trace_, step));
    return result;
  }

 private:
  // As its first user has it.
  struct Lowered {
    std::vector<int> nodes;
    KernelStep step;
    std::shared_ptr<const LoweredKernel> to_verify;
  };

  Lowered lower(const Step& step, const std::string& name, const std::vector<int>& nodes) const {
    LoweredKernel kernel = lower_for_cpu(step, target_);
    auto to_verify = verifier_ ? std::make_shared<const LoweredKernel>(kernel) : nullptr;
    dump_("kernels", [&] { return fmt::format("# {}\n{}", name, to_string(kernel.ir)); });
    if (target_.has_baseline)
      dump_("asm", [&] { return fmt::format("; {}\n{}", name, x86::assembly_of(kernel.ir, target_.isa)); });
    dump_("llvm", [&] { return fmt::format("; {}\n{}", name, llvm::module_text(kernel.ir, target_)); });
    return {nodes,
            KernelStep{Kernel::shared(std::move(kernel.ir), target_, name), std::move(kernel.arguments), kernel.tasks,
                       kernel.cost, kernel.largest_task, kernel.scratch_bytes},
            std::move(to_verify)};
  }

  const Trace& trace_;
  const CpuTarget& target_;
  const StageDump& dump_;
  std::optional<PlanVerifier>& verifier_;
  std::map<Fingerprint, Lowered> lowered_;
};

}  // namespace

CompiledTrace compile(Trace trace, const CpuTarget& target, const std::vector<bool>& frozen,
                      const NodeEvaluator& evaluate_constant, const StageDump& dump) {
  CompiledTrace compiled;
  dump(kEveryPass, [&] { return fmt::format("# for {}\n", to_string(target)); });
  compiled.preparation = run_passes(
      trace, {evaluate_constant, Contractions::Generated, reduction_parts, frozen, target.dot_products.bfloat16}, dump);
  const std::vector<Step> steps = fuse(trace);
  compiled.memory = plan_memory(trace, steps);
  const std::vector<bool> barriers = find_barriers(trace, steps, compiled.memory);
  compiled.trace = std::move(trace);
  if (is_verifying()) compiled.verifier.emplace();
  StepLowering lower_step(compiled.trace, target, dump, compiled.verifier);
  compiled.add_steps(steps, [&](const Step& step, const std::string& name) {
    return lower_step(step, name, barriers[compiled.steps.size()]);
  });
  return compiled;
}

}  // namespace tiercel
