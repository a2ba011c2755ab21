// Where control goes in a graph, and where each register's value still matters.
#pragma once

#include <vector>

#include "ir/graph/graph.h"

namespace tiercel {

class Flow {
 public:
  // Raises unless the blocks nest.
  explicit Flow(const Graph& graph);

  // The node that runs after this one; for an If, when its condition is false. nodes.size() is the graph's end.
  int target(int node) const { return targets_[node]; }
  // Whether the register may be read once control has reached `node`. It may say so of one that is not.
  bool is_live(int id, int node) const { return lifetimes_[id].begin < node && node <= lifetimes_[id].end; }

 private:
  struct Span {
    int begin, end;
  };

  struct Block {
    Span span;
    int parent;
    bool loops;
  };

  void find_blocks(const Graph& graph);
  void find_lifetimes(const Graph& graph);

  std::vector<Block> blocks_;
  std::vector<int> block_of_, targets_;  // by node
  std::vector<Span> lifetimes_;
};

// The nodes that lie in no block and the graph's end: the places where it can be cut.
std::vector<int> top_level_nodes(const Graph& graph);
// What comes before one of those places. It returns every value that the rest would read.
Graph prefix_of(const Graph& graph, int end);

}  // namespace tiercel
