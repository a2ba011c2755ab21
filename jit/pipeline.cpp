#include "jit/pipeline.h"

#include <map>

#include "ir/fork_safe_mutex.h"
#include "jit/contractions/passes.h"
#include "jit/lowering.h"
#include "jit/trace_passes.h"
#include "jit/x86/baseline.h"

namespace tiercel {
namespace {

// Layers that repeat, in one model or in several, share their kernels for as long as any plan holds them.
class KernelCache {
 public:
  std::shared_ptr<const MachineCode> find(const Fingerprint& key) {
    const std::lock_guard lock(mutex_);
    const auto found = kernels_.find(key);
    return found == kernels_.end() ? nullptr : found->second.lock();
  }

  void add(const Fingerprint& key, const std::shared_ptr<const MachineCode>& code) {
    const std::lock_guard lock(mutex_);
    kernels_[key] = code;
    if (kernels_.size() < next_sweep_) return;
    std::erase_if(kernels_, [](const auto& entry) { return entry.second.expired(); });
    next_sweep_ = 2 * kernels_.size() + 64;
  }

 private:
  ForkSafeMutex mutex_;
  std::map<Fingerprint, std::weak_ptr<const MachineCode>> kernels_;
  size_t next_sweep_ = 0;
};

KernelStep compile_step(const Step& step, x86::Isa isa, int threads, const StageDump& dump, CompiledTrace& compiled) {
  static auto* const cache = new KernelCache;
  dump("loops", [&] { return to_string(step); });
  LoweredKernel kernel = lower_for_cpu(step, {x86::vector_bytes(isa), threads});
  dump("kernels", [&] { return to_string(kernel.ir); });
  dump("asm", [&] { return x86::assembly_of(kernel.ir, isa); });
  const Fingerprint key = Hasher().add(isa).add(kernel.ir.fingerprint()).finish();
  std::shared_ptr<const MachineCode> code = cache->find(key);
  ++(code ? compiled.kernels_reused : compiled.kernels_compiled);
  if (!code) cache->add(key, code = x86::compile(kernel.ir, isa));
  return {std::move(code), std::move(kernel.arguments), kernel.tasks, kernel.cost, kernel.scratch_bytes};
}

}  // namespace

CompiledTrace compile(Trace trace, int threads, const NodeEvaluator& evaluate_constant, const StageDump& dump) {
  const x86::Isa isa = x86::chosen_isa();
  eliminate_common_subexpressions(trace);
  fold_constants(trace, evaluate_constant);
  eliminate_dead_code(trace);
  prepare_contractions(trace);
  inline_maps(trace);
  choose_layouts(trace);
  split_long_reductions(trace);
  const std::vector<Step> steps = fuse(trace);

  CompiledTrace compiled{.memory = plan_memory(trace, steps)};
  for (const Step& step : steps) {
    if (!std::holds_alternative<int>(step)) {
      compiled.steps.emplace_back(compile_step(step, isa, threads, dump, compiled));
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
