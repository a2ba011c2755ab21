// A compiled trace, ready to run: kernels, routines and checks in order, over one planned arena.
#pragma once

#include <map>
#include <string_view>

#include "jit/cpu/pipeline.h"
#include "runtime/events/events.h"
#include "runtime/interpreter/launch.h"
#include "runtime/system/allocator.h"

namespace tiercel {

class Plan {
 public:
  // What one run measured of a kernel.
  struct Timing {
    double seconds;
    int64_t cost;
    Tier tier;
  };

  // `function` names it in dumps. `frozen` is by slot, or empty.
  Plan(const Trace& trace, const CpuTarget& target, const std::vector<bool>& frozen, std::string_view function);

  const std::vector<const KernelStep*>& kernels() const { return kernels_; }
  // Of all its steps, in vector instructions times lanes.
  const Sym& cost() const { return cost_; }
  const Trace& preparation() const { return compiled_.preparation; }
  const CompiledTrace& compiled() const { return compiled_; }

  // Each kernel runs on the highest tier that it has, up to `highest`, and must have one. Returns the lowest of those.
  // `timings` is empty, or has a place for each kernel.
  Tier run(const Launch& launch, Tier highest, std::span<Timing> timings) const;

 private:
  void follow_host_results();
  void run_with_host(const RoutineStep& step, size_t place, std::span<std::byte*> memory, const Launch& launch,
                     Workspace& arena) const;

  CompiledTrace compiled_;
  std::vector<const KernelStep*> kernels_;
  Sym cost_;
  size_t argument_count_ = 0;
  Sizes scratch_sizes_;                          // the distinct ones
  std::multimap<size_t, int> expiring_results_;  // a host's results, by the first of its steps that outlasts them
  std::multimap<int, int> scatters_;             // by the host's result that they work in
};

}  // namespace tiercel
