#include <numeric>
#include <unordered_map>

#include "ir/passes/passes.h"
#include "ir/rewrite.h"

namespace tiercel {
namespace {

using Kind = TraceNode::Kind;

Fingerprint fingerprint_of(const TraceNode& node) {
  Hasher hasher;
  const auto add_sizes = [&](const Sizes& sizes) {
    hasher.add(sizes.size());
    for (const Sym& size : sizes) hasher.add(size.fingerprint());
  };
  const auto add_numbers = [&](const auto& numbers) {
    hasher.add(numbers.size());
    for (const auto number : numbers) hasher.add(number);
  };
  hasher.add(node.kind).add(node.dtype).add(node.combine).add(node.axis);
  add_sizes(node.sizes);
  add_sizes(node.extents);
  add_numbers(node.order);
  for (const Expr& root : node.roots()) hasher.add(root->fingerprint);
  for (const Window& window : node.windows) add_sizes(window.sizes);
  hasher.add(node.routine.kind)
      .add(node.routine.groups)
      .add(node.routine.descending)
      .add(node.routine.sorted)
      .add(node.routine.stable);
  add_numbers(node.routine.stride);
  add_numbers(node.routine.padding);
  add_numbers(node.routine.dilation);
  return hasher.finish();
}

}  // namespace

void eliminate_common_subexpressions(Trace& trace) {
  const std::vector<bool> pinned = trace.pinned();
  std::vector<int> replacement(trace.nodes.size());
  std::iota(replacement.begin(), replacement.end(), 0);
  Rewriter redirect;
  redirect.loads = [&](const ExprNode& old, const Index& coords, const Expr& mask) {
    return replacement[old.id] == old.id ? Expr() : load(replacement[old.id], old.storage, coords, mask);
  };
  std::unordered_map<Fingerprint, int, Fingerprint::Hash> first_seen;
  for (const int id : trace.sequence) {
    TraceNode& node = trace.nodes[id];
    rewrite_node(node, redirect);
    // A pinned node's memory is its own, and may be written over.
    if (pinned[id] || node.has_no_work() || node.kind == Kind::Check) continue;
    replacement[id] = first_seen.try_emplace(fingerprint_of(node), id).first->second;
  }
  std::erase_if(trace.sequence, [&](int id) { return replacement[id] != id; });
}

}  // namespace tiercel
