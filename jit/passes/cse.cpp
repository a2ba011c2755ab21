#include <numeric>
#include <unordered_map>

#include "ir/scalar/rewrite.h"
#include "jit/passes/simplifying.h"

namespace tiercel {
namespace {

using Kind = TraceNode::Kind;

Fingerprint fingerprint_of_node(const TraceNode& node) {
  Hasher hasher;
  const auto add_sizes = [&](const Sizes& sizes) {
    hasher.add(sizes.size());
    for (const Sym& size : sizes) hasher.add(size.fingerprint());
  };
  hasher.add(node.kind).add(node.dtype).add(node.combine).add(node.axis);
  add_sizes(node.sizes);
  add_sizes(node.extents);
  for (const int dim : node.order) hasher.add(dim);
  for (const Expr& root : node.roots()) hasher.add(root->fingerprint);
  for (const Window& window : node.windows) add_sizes(window.sizes);
  return hasher.add(fingerprint_of(node.routine)).finish();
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
    replacement[id] = first_seen.try_emplace(fingerprint_of_node(node), id).first->second;
  }
  std::erase_if(trace.sequence, [&](int id) { return replacement[id] != id; });
}

}  // namespace tiercel
