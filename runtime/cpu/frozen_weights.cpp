#include "runtime/cpu/frozen_weights.h"

#include <algorithm>

#include "ir/support/short_lock.h"
#include "jit/policy.h"
#include "runtime/cpu/plan.h"
#include "runtime/events/events.h"
#include "runtime/events/guard_failures.h"
#include "runtime/interpreter/interpreter.h"
#include "runtime/system/threads.h"

namespace tiercel {

namespace {

// Code that runs once still repays its compilation, if the weights are large.
void run_once(const Trace& trace, const Launch& launch) {
  int64_t elements = 0;
  for (const int id : trace.outputs) elements += trace.nodes[id].numel().hint();
  const CpuTarget target = host_target(launch.threads);
  if (elements < policy::kLeastCompiledPreparation || !target.has_baseline) return interpret(trace, launch);
  std::optional<Plan> plan;
  try {
    plan.emplace(trace, target, std::vector<bool>(), "frozen weights");
    for (const KernelStep* step : plan->kernels()) step->kernel->compile(Compiler::Asmjit);
  } catch (const Error&) {
    return interpret(trace, launch);
  }
  plan->run(launch, Tier::Baseline, {});
}

}  // namespace

FrozenWeights::FrozenWeights(const Trace& preparation) : preparation_(preparation) {
  for (const int id : preparation.sequence) {
    if (preparation.nodes[id].kind == TraceNode::Kind::Input) slots_.push_back(preparation.nodes[id].slot);
  }
}

std::shared_ptr<const FrozenWeights::Prepared> FrozenWeights::get(const Bindings& bindings, const Guards& guards,
                                                                  std::string_view function, Host& host) {
  std::shared_ptr<const Sets> sets;
  {
    const ShortLock lock;
    sets = sets_;
  }
  const auto first_difference = [&](const Prepared& set) {
    size_t i = 0;
    while (i < slots_.size() && (*bindings.tensors[slots_[i]])->data == set.addresses[i] &&
           set.watches[i]->is(*bindings.tensors[slots_[i]]) && set.watches[i]->is_current())
      ++i;
    return i;
  };
  for (const std::shared_ptr<const Prepared>& set : *sets) {
    if (first_difference(*set) == slots_.size()) return set;
  }
  auto kept = std::make_shared<Sets>();
  for (const std::shared_ptr<const Prepared>& set : *sets) {
    const size_t changed = first_difference(*set);
    const bool is_stale = std::ranges::any_of(set->watches, [](const auto& watch) { return !watch->is_current(); }) ||
                          set->watches[changed]->is(*bindings.tensors[slots_[changed]]);
    if (is_stale) {
      const std::string why =
          guards.slot_paths[slots_[changed]] + ": expected the weight that was frozen, but it has changed";
      emit(
          {.kind = Event::Kind::GuardFailed, .function = function, .detail = why, .count = GuardFailures::count_one()});
    } else if (std::ssize(*kept) + 1 < policy::kMostFrozenSets) {
      kept->push_back(set);
    }
  }
  std::shared_ptr<const Prepared> fresh = kept->emplace_back(prepare(bindings, host));
  std::shared_ptr<const Sets> replaced = std::move(kept);  // the old list is dropped outside the lock
  const ShortLock lock;
  sets_.swap(replaced);
  return fresh;
}

std::shared_ptr<const FrozenWeights::Prepared> FrozenWeights::prepare(const Bindings& bindings, Host& host) const {
  auto set = std::make_shared<Prepared>();
  for (const int slot : slots_) {
    set->watches.push_back(host.watch(*bindings.tensors[slot]));
    set->addresses.push_back((*bindings.tensors[slot])->data);
  }
  std::vector<std::byte*> inputs;
  std::vector<std::byte*> outputs;
  inputs.reserve(bindings.tensors.size());
  outputs.reserve(preparation_.outputs.size());
  for (const Tensor* tensor : bindings.tensors) inputs.push_back((*tensor)->data);
  for (const int id : preparation_.outputs)
    outputs.push_back(set->results.emplace_back(allocate(preparation_.nodes[id].bytes().hint())).get());
  const Launch launch{inputs, outputs, bindings.values(), usable_threads(host.threads())};
  host.run_detached([&] { run_once(preparation_, launch); });
  return set;
}

}  // namespace tiercel
