#include "ir/exported/aliases.h"

#include <algorithm>
#include <utility>

#include "ir/ops/op.h"

namespace tiercel::exported {
namespace {

// A view's signature has a mark, as in "Tensor(a) self". A composite op may return its operand without one.
bool makes_new_tensors(const Node& node) {
  return node.op && node.name.starts_with("aten.") && !node.op->is_composite &&
         std::ranges::count(node.op->signature, '(') == 1;
}

}  // namespace

std::vector<bool> possible_aliases(const Graph& graph, const std::vector<Register>& roots) {
  std::vector<bool> aliases(graph.register_count());
  for (const Register root : roots) aliases[root.id] = true;
  // A loop carries values back to earlier nodes.
  for (bool has_grown = !roots.empty(); std::exchange(has_grown, false);) {
    for (const Node& node : graph.nodes) {
      if (node.kind != Node::Kind::Op || aliases[node.result] || makes_new_tensors(node)) continue;
      for_each_register(node, [&](int id) {
        if (aliases[id]) aliases[node.result] = has_grown = true;
      });
    }
  }
  return aliases;
}

}  // namespace tiercel::exported
