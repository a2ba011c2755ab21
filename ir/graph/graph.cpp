#include "ir/graph/graph.h"

#include "ir/support/error.h"
#include "ir/support/limits.h"

namespace tiercel {

void Graph::require_node_count(size_t count) const {
  if (count > limits::kMostNodes) fail(ErrorKind::Value, "{} has more than {} nodes", name, limits::kMostNodes);
}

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

Register Graph::append(Node node) {
  require_node_count(nodes.size() + 1);
  if (node.result < 0) node.result = add_local().id;
  return {nodes.emplace_back(std::move(node)).result};
}

void Graph::add_control(Node::Kind kind, std::vector<Operand> args, std::string source) {
  require_node_count(nodes.size() + 1);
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

}  // namespace tiercel
