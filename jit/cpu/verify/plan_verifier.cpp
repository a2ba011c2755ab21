#include "jit/cpu/verify/plan_verifier.h"

#include "ir/support/short_lock.h"
#include "jit/cpu/verify/accesses.h"
#include "jit/cpu/verify/structure.h"

namespace tiercel {

void PlanVerifier::add(const Trace& trace, std::shared_ptr<const LoweredKernel> kernel, std::string name,
                       const std::vector<KernelArgument>& arguments, const std::set<int>& written) {
  verify_structure(kernel->ir, name);
  Use& use = uses_.emplace_back(Use{std::move(kernel), std::move(name)});
  for (const auto& [node, scalar] : arguments) {
    use.values.push_back(scalar ? scalar : position(trace.nodes[node].bytes()));
    use.is_written.push_back(written.contains(node));
  }
}

void PlanVerifier::verify(std::span<const int64_t> symbols) const {
  using enum BoundArgument::Kind;
  for (const auto& [kernel, name, values, is_written] : uses_) {
    Hasher call;
    call.add(reinterpret_cast<uintptr_t>(kernel.get())).add(kernel->tasks.evaluate(symbols));
    std::vector<BoundArgument> arguments;
    for (size_t i = 0; i < values.size(); ++i) {
      // No address depends on a float, so a new one needs no new walk.
      const auto value = static_cast<int64_t>(is_float(values[i]->type) ? 0 : evaluate(values[i], symbols));
      arguments.push_back({kernel->arguments[i].scalar ? Number : is_written[i] ? Writable : ReadOnly, value});
      call.add(arguments.back().kind).add(value);
    }
    if (const ShortLock lock; verified_.contains(call.finish())) continue;
    verify_accesses(*kernel, name, arguments, symbols);
    const ShortLock lock;
    verified_.insert(call.finish());
  }
}

}  // namespace tiercel
