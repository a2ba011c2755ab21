#include "jit/passes/writes.h"

#include <algorithm>

namespace tiercel {

using Kind = TraceNode::Kind;

Writes::Writes(const Trace& trace) : trace_(trace), place_of_(trace.nodes.size()) {
  for (int place = 0; place < std::ssize(trace.sequence); ++place) {
    const int id = trace.sequence[place];
    place_of_[id] = place;
    if (trace.nodes[id].kind == Kind::Scatter) writes_.emplace(memory_of(id), 2 * place);
  }
  // A node may read the memory that it replaces: the memory plan then decides whether it can work in place.
  for (const auto [input, value] : trace.commits) {
    if (trace.home_of(value) != input) writes_.emplace(memory_of(input), 2 * place_of_[trace.home_of(value)] + 1);
  }
  for (const auto& [memory, time] : writes_) places_.insert(time / 2);
}

int Writes::memory_of(int id) const {
  const int home = trace_.home_of(id);
  return trace_.inputs_overlap && trace_.nodes[home].kind == Kind::Input ? -1 : home;
}

bool Writes::allow_moving(int from, int to) const {
  return writes_.empty() || std::ranges::none_of(trace_.nodes[from].reads(), [&](int read) {
           const int memory = memory_of(read);
           const auto next = writes_.lower_bound({memory, 2 * (place_of_[from] + 1)});
           return next != writes_.end() && *next <= std::pair(memory, 2 * place_of_[to]);
         });
}

bool Writes::any_between(int from, int to) const {
  const auto next = places_.upper_bound(place_of_[from]);
  return next != places_.end() && *next < place_of_[to];
}

}  // namespace tiercel
