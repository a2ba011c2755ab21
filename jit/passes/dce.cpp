#include <ranges>

#include "jit/passes/simplifying.h"

namespace tiercel {

void eliminate_dead_code(Trace& trace) {
  std::vector<bool> live(trace.nodes.size());
  for (const int id : trace.outputs) live[id] = true;
  for (const Commit& commit : trace.commits) live[commit.input] = live[commit.value] = true;
  for (const int id : std::views::reverse(trace.sequence)) {
    if (trace.nodes[id].kind == TraceNode::Kind::Check) live[id] = true;
    if (!live[id]) continue;
    for (const int read : trace.nodes[id].reads()) live[read] = true;
  }
  std::erase_if(trace.sequence, [&](int id) { return !live[id]; });
  for (size_t id = 0; id < live.size(); ++id) {
    if (!live[id]) trace.nodes[id].contents.reset();
  }
}

}  // namespace tiercel
