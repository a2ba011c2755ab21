#include "runtime/cpu/division_report.h"

#include <algorithm>

#include "jit/cpu/contractions/division.h"
#include "runtime/cpu/jobs.h"
#include "runtime/events/events.h"

namespace tiercel {
namespace {

// All of its work, over the busiest thread's.
double speedup_of(const KernelStep& step, int threads, const Launch& launch) {
  const int64_t tasks = step.tasks.evaluate(launch.symbols), cost = step.cost.evaluate(launch.symbols);
  if (!is_parallel(tasks, cost, threads)) return 1;
  const auto all = static_cast<double>(cost);
  const double largest =
      std::max(all / static_cast<double>(tasks), static_cast<double>(step.largest_task.evaluate(launch.symbols)));
  return all / std::min({static_cast<double>(blocks(tasks, threads)) * largest, all / threads + largest, all});
}

}  // namespace

void report_division(const CompiledTrace& running, const CompiledTrace& imagined, int threads, const Launch& launch,
                     std::string_view function) {
  Barriers barriers;
  for (size_t place = 0; place < running.steps.size(); ++place) {
    const auto* step = std::get_if<KernelStep>(&imagined.steps.at(place));
    if (!step) {
      barriers.owe();
      continue;
    }
    const double speedup = speedup_of(*step, threads, launch);
    emit({.kind = Event::Kind::Divided,
          .function = function,
          .count = barriers.precede(step->needs_barrier, speedup > 1),
          .step = &running.summaries[place],
          .speedup = speedup_of(std::get<KernelStep>(running.steps[place]), launch.threads, launch),
          .imagined_speedup = speedup});
  }
}

}  // namespace tiercel
