#include "jit/cuda/pipeline.h"

#include <algorithm>

#include "jit/cuda/schedule.h"

namespace tiercel::cuda {
namespace {

using Kind = TraceNode::Kind;

// Whether the step may go before all that is not in `early`. A Scatter may overwrite what they read.
bool can_lead(const Trace& trace, const Step& step, const std::set<int>& early) {
  const auto is_ready = [&](int id) {
    return trace.nodes[id].kind == Kind::Input || trace.nodes[id].kind == Kind::Constant || early.contains(id);
  };
  return std::ranges::all_of(reads_of(trace, step), is_ready) &&
         std::ranges::none_of(writes_of(trace, step), [&](int id) { return trace.nodes[id].kind == Kind::Scatter; });
}

// A call waits for each check. So the checks go first, in their order and with only the work that they need.
std::vector<Step> with_checks_first(const Trace& trace, std::vector<Step> steps) {
  std::set<int> early;
  std::vector<bool> leads(steps.size());
  size_t end = 0;
  for (; end < steps.size(); ++end) {
    const auto* lone = std::get_if<LoneNode>(&steps[end]);
    const bool is_check = lone && trace.nodes[lone->id].kind == Kind::Check;
    const bool may_lead = can_lead(trace, steps[end], early);
    if (is_check && !may_lead) break;
    if (may_lead) early.merge(writes_of(trace, steps[end]));
    leads[end] = is_check;
  }
  std::set<int> needed;
  for (size_t place = end; place-- > 0;) {
    for (const int id : writes_of(trace, steps[place])) leads[place] = leads[place] || needed.contains(id);
    if (leads[place]) needed.merge(reads_of(trace, steps[place]));
  }
  std::vector<Step> ordered;
  for (const bool is_leading : {true, false}) {
    for (size_t place = 0; place < steps.size(); ++place) {
      if (leads[place] == is_leading) ordered.push_back(std::move(steps[place]));
    }
  }
  return ordered;
}

}  // namespace

CompiledTrace compile(Trace trace, const NodeEvaluator& evaluate_constant, const StageDump& dump) {
  if (!trace.device.is_gpu()) trace.device = Device{0};  // A CPU's trace is being shown as a GPU would run it.
  run_passes(trace, {evaluate_constant, Contractions::LeftToRoutines, reduction_parts}, dump);
  const std::vector<Step> steps = with_checks_first(trace, fuse(trace, Contractions::LeftToRoutines));
  CompiledTrace compiled{std::move(trace)};
  compiled.memory = plan_memory(compiled.trace, steps);
  compiled.add_steps(
      steps, [](const Step& step, const std::string& name) { return write_kernel(std::get<Nest>(step), name); });
  return compiled;
}

}  // namespace tiercel::cuda
