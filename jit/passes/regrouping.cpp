#include <algorithm>
#include <boost/pending/disjoint_sets.hpp>

#include "jit/passes/trace_passes.h"

namespace tiercel {

void regroup_updates(Trace& trace) {
  using Kind = TraceNode::Kind;
  const auto may_move = [&](int id) {
    const Kind kind = trace.nodes[id].kind;
    return kind != Kind::Scatter && kind != Kind::Check && kind != Kind::Call;
  };
  if (trace.commits.size() < 2 || trace.inputs_overlap || !std::ranges::all_of(trace.sequence, may_move)) return;

  // A number, such as a step's size, would tie all the updates together. Numbers go first, with all that they need.
  std::vector<bool> is_early(trace.nodes.size());
  for (auto id = trace.sequence.rbegin(); id != trace.sequence.rend(); ++id) {
    const TraceNode& node = trace.nodes[*id];
    if (!is_early[*id] && !node.numel().is(1) && !node.has_no_work()) continue;
    is_early[*id] = true;
    for (const int read : node.reads()) is_early[read] = true;
  }
  boost::disjoint_sets_with_storage<> updates(trace.nodes.size());
  for (const auto [input, value] : trace.commits) updates.union_set(input, value);
  std::vector<bool> is_written(trace.nodes.size());
  for (const Commit& commit : trace.commits) is_written[commit.input] = !trace.nodes[commit.input].numel().is(1);
  for (const int id : trace.sequence) {
    for (const int read : is_early[id] ? std::vector<int>() : trace.nodes[id].reads()) {
      if (!is_early[read] || is_written[read]) updates.union_set(id, read);
    }
  }
  std::vector<int> first_of(trace.nodes.size(), -1);
  std::vector<int> keys(trace.nodes.size(), -1);
  for (int place = 0; place < std::ssize(trace.sequence); ++place) {
    const int id = trace.sequence[place];
    if (is_early[id]) continue;
    int& first = first_of[updates.find_set(id)];
    keys[id] = first = first < 0 ? place : first;
  }
  std::ranges::stable_sort(trace.sequence, {}, [&](int id) { return keys[id]; });
}

}  // namespace tiercel
