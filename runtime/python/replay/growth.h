// Caches that a script lengthens in place. Each is the start of a larger block, which is what the graph then gets.
#pragma once

#include "ir/graph/graph.h"
#include "runtime/python/replay/reads.h"
#include "runtime/values/value.h"

namespace tiercel::python {

struct Script;

struct Growth {
  // A cache is [batch, head, place, feature].
  static constexpr int64_t kRank = 4, kDim = 2;

  std::vector<int> inputs;  // the graph's last parameter is their length
  bool has_worked = false;
};

// The graph with a write in place of each join.
Graph with_growth(Graph graph, const Growth& growth);
// Turns each cache among the arguments into its block, and adds their length. Returns false if their lengths differ.
bool make_room(const Script& script, const Growth& growth, Slots& slots, Value::List& arguments);

}  // namespace tiercel::python
