#include "ir/graph/flow.h"

#include <algorithm>

#include "ir/support/error.h"

namespace tiercel {

Flow::Flow(const Graph& graph) {
  find_blocks(graph);
  find_lifetimes(graph);
}

void Flow::find_blocks(const Graph& graph) {
  using enum Node::Kind;
  const int count = static_cast<int>(graph.nodes.size());
  blocks_ = {{{-1, count}, -1, false}};
  int open = 0;
  for (int i = 0; i < count; ++i) {
    const Node::Kind kind = graph.nodes[i].kind;
    block_of_.push_back(open);
    targets_.push_back(i + 1);
    if (kind == Else || kind == End) {
      Block& block = blocks_[open];
      if (open == 0 || (kind == Else && graph.nodes[block.span.begin].kind != If)) {
        fail(ErrorKind::Value, "{} closes a block that it did not open", graph.name);
      }
      block.span.end = i;
      if (block.loops) targets_[i] = block.span.begin;
      if (!block.loops) targets_[block.span.begin] = i + 1;
      open = block.parent;
    }
    if (kind == If || kind == Else || kind == Loop) {
      blocks_.push_back({{i, count}, open, kind == Loop});
      open = static_cast<int>(blocks_.size()) - 1;
    }
  }
  if (open != 0) fail(ErrorKind::Value, "{} leaves a block open", graph.name);
  block_of_.push_back(0);
  for (int i = 0; i < count; ++i) {
    const Node::Kind kind = graph.nodes[i].kind;
    if (kind != Break && kind != Continue) continue;
    int loop = block_of_[i];
    while (loop >= 0 && !blocks_[loop].loops) loop = blocks_[loop].parent;
    if (loop < 0) fail(ErrorKind::Value, "{} has a break or a continue outside a loop", graph.name);
    targets_[i] = kind == Break ? blocks_[loop].span.end + 1 : blocks_[loop].span.begin;
  }
}

// A lifetime is one span of nodes. It takes in the whole of a loop that the value may have to last through.
void Flow::find_lifetimes(const Graph& graph) {
  const int count = static_cast<int>(graph.nodes.size());
  std::vector<int> first_write(graph.register_count(), count);
  std::fill_n(first_write.begin(), graph.parameters.size(), -1);
  std::vector<std::vector<int>> reads(graph.register_count());
  for (int i = 0; i < count; ++i) {
    const Node& node = graph.nodes[i];
    for_each_register(node, [&](int id) { reads[id].push_back(i); });
    if (node.kind == Node::Kind::Op) first_write[node.result] = std::min(first_write[node.result], i);
  }
  for_each_register(graph.result, [&](int id) { reads[id].push_back(count); });
  for (int id = 0; id < graph.register_count(); ++id) {
    const int write = first_write[id];
    Span& lifetime = lifetimes_.emplace_back(Span{write, reads[id].empty() ? write : reads[id].back()});
    const bool always_written_first =
        write < 0 || reads[id].empty() ||
        (reads[id].front() > write && reads[id].back() <= blocks_[block_of_[write]].span.end);
    for (const int read : reads[id]) {
      for (int block = block_of_[read]; block > 0; block = blocks_[block].parent) {
        const Span& span = blocks_[block].span;
        if (!blocks_[block].loops || (always_written_first && span.begin < write)) continue;
        lifetime = {std::min(lifetime.begin, span.begin - 1), std::max(lifetime.end, span.end)};
      }
    }
    // A write in a loop may be followed by iterations that skip it.
    for (int block = write < 0 || always_written_first ? 0 : block_of_[write]; block > 0;
         block = blocks_[block].parent) {
      if (blocks_[block].loops) lifetime.begin = std::min(lifetime.begin, blocks_[block].span.begin - 1);
    }
  }
}

std::vector<int> top_level_nodes(const Graph& graph) {
  std::vector<int> places;
  int depth = 0;
  for (int i = 0; i < std::ssize(graph.nodes); ++i) {
    const Node::Kind kind = graph.nodes[i].kind;
    if (depth == 0) places.push_back(i);
    depth += static_cast<int>(kind == Node::Kind::If || kind == Node::Kind::Loop) -
             static_cast<int>(kind == Node::Kind::End);
  }
  places.push_back(static_cast<int>(graph.nodes.size()));
  return places;
}

Graph prefix_of(const Graph& graph, int end) {
  const Flow flow(graph);
  std::vector<Operand> live;
  for (int id = static_cast<int>(graph.parameters.size()); id < graph.register_count(); ++id) {
    if (flow.is_live(id, end)) live.push_back({Register{id}});
  }
  return {graph.name,
          graph.parameters,
          graph.locals,
          {graph.nodes.begin(), graph.nodes.begin() + end},
          Operand{std::move(live)}};
}

}  // namespace tiercel
