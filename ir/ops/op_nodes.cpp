#include "ir/ops/op_nodes.h"

#include <algorithm>
#include <unordered_set>

#include "ir/graph/flow.h"
#include "ir/ops/op.h"

namespace tiercel {

Register add_op(Graph& graph, Node node) {
  node.op = node.callee ? nullptr : find_op(node.name);
  return graph.append(std::move(node));
}

void verify(const Graph& graph) {
  graph.require_node_count(graph.nodes.size());
  std::unordered_set<std::string> names;
  for (int id = 0; id < graph.register_count(); ++id) {
    if (!names.insert(graph.register_name(id)).second) {
      fail(ErrorKind::Value, "{} has two variables named {}", graph.name, graph.register_name(id));
    }
  }
  std::vector<bool> assigned(graph.parameters.size(), true);
  assigned.resize(graph.register_count());
  // In a loop, a later node may have run first. A read that turns out to come too early is an error of the call.
  const bool loops = std::ranges::count(graph.nodes, Node::Kind::Loop, &Node::kind) > 0;
  const auto defined_for = [&](const std::string& user) {
    return [&](int id) {
      if (id < 0 || id >= graph.register_count() || !(assigned[id] || loops)) {
        fail(ErrorKind::Value, "{} reads value {} before it is defined", user, id);
      }
    };
  };
  for (const Node& node : graph.nodes) {
    for_each_register(node, defined_for(node.name));
    if (node.kind != Node::Kind::Op) {
      const bool has_operand = node.kind == Node::Kind::If || node.kind == Node::Kind::Return;
      if (node.args.size() != static_cast<size_t>(has_operand))
        fail(ErrorKind::Value, "a branch has the wrong operands");
      continue;
    }
    if (node.result < 0 || node.result >= graph.register_count()) fail(ErrorKind::Value, "{} has no result", node.name);
    assigned[node.result] = true;
    if (node.callee && (node.args.size() != node.callee->parameters.size() || !node.kwargs.empty()))
      fail(ErrorKind::Type, "{} takes {} arguments, but got {}", node.name, node.callee->parameters.size(),
           node.args.size());
    if (const std::optional<std::string> fault = node.op ? node.op->schema.mismatch(node, false) : std::nullopt) {
      fail(ErrorKind::Type, "{}: {}", node.name, *fault);
    }
  }
  for_each_register(graph.result, defined_for("the result of " + graph.name));
  static_cast<void>(Flow(graph));
}

}  // namespace tiercel
