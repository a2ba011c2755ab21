#include "ir/graph.h"

#include <algorithm>
#include <unordered_set>

#include "ir/flow.h"
#include "ir/limits.h"
#include "ir/op.h"

namespace tiercel {
namespace {

void require_node_count(size_t count, const std::string& name) {
  if (count > limits::kMostNodes) fail(ErrorKind::Value, "{} has more than {} nodes", name, limits::kMostNodes);
}

}  // namespace

std::string Graph::register_name(int id) const {
  const int64_t local = id - std::ssize(parameters);
  if (local < 0) return parameters[id].name;
  // No name in the text form has a %.
  return locals[local].empty() ? fmt::format("%{}", local) : locals[local];
}

Register Graph::add_local(std::string local) {
  locals.push_back(std::move(local));
  return {register_count() - 1};
}

Register Graph::add(Node node) {
  require_node_count(nodes.size() + 1, name);
  node.op = node.callee ? nullptr : find_op(node.name);
  if (node.result < 0) node.result = add_local().id;
  return {nodes.emplace_back(std::move(node)).result};
}

void Graph::add_control(Node::Kind kind, std::vector<Operand> args, std::string source) {
  require_node_count(nodes.size() + 1, name);
  nodes.push_back({.args = std::move(args), .kind = kind, .source = std::move(source)});
}

void for_each_register(const Operand& operand, const std::function<void(int)>& visit) {
  if (const auto* reg = std::get_if<Register>(&operand.value)) visit(reg->id);
  if (const auto* items = std::get_if<std::vector<Operand>>(&operand.value)) {
    for (const Operand& item : *items) for_each_register(item, visit);
  }
}

void for_each_register(const Node& node, const std::function<void(int)>& visit) {
  for (const Operand& arg : node.args) for_each_register(arg, visit);
  for (const auto& [name, arg] : node.kwargs) for_each_register(arg, visit);
}

void verify(const Graph& graph) {
  require_node_count(graph.nodes.size(), graph.name);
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
