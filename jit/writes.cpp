#include "jit/writes.h"

#include <algorithm>

namespace tiercel {

using Kind = TraceNode::Kind;

Writes::Writes(const Trace& trace) : trace_(trace), place_of_(trace.nodes.size()) {
  for (int place = 0; place < std::ssize(trace.sequence); ++place) {
    const int id = trace.sequence[place];
    place_of_[id] = place;
    if (trace.nodes[id].kind == Kind::Scatter) writes_.push_back({trace.home_of(id), place, true});
  }
  for (const auto [input, value] : trace.commits) {
    if (trace.home_of(value) != input) writes_.push_back({input, place_of_[trace.home_of(value)], false});
  }
}

bool Writes::allow_moving(int from, int to) const {
  const auto is_input = [&](int id) { return trace_.nodes[id].kind == Kind::Input; };
  const int last = place_of_[to];
  return std::ranges::none_of(writes_, [&](const Write& write) {
    // A node may read the memory that it replaces: the memory plan then decides whether it can work in place.
    if (write.place <= place_of_[from] || write.place > last || (write.place == last && !write.is_scatter))
      return false;
    return std::ranges::any_of(trace_.nodes[from].reads(), [&](int read) {
      const int home = trace_.home_of(read);
      return home == write.home || (trace_.inputs_overlap && is_input(home) && is_input(write.home));
    });
  });
}

bool Writes::any_between(int from, int to) const {
  return std::ranges::any_of(
      writes_, [&](const Write& write) { return write.place > place_of_[from] && write.place < place_of_[to]; });
}

}  // namespace tiercel
