#include "ir/graph.h"

#include <unordered_set>

#include "ir/op.h"

namespace tiercel {

std::string Graph::register_name(int id) const {
  return id < std::ssize(parameters) ? parameters[id].name : fmt::format("v{}", id - std::ssize(parameters));
}

Register Graph::add(Node node) {
  node.op = find_op(node.name);
  nodes.push_back(std::move(node));
  return {register_count() - 1};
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

std::vector<int> last_uses(const Graph& graph) {
  std::vector<int> last(graph.register_count(), -1);
  const int count = static_cast<int>(graph.nodes.size());
  for (int i = 0; i < count; ++i) for_each_register(graph.nodes[i], [&](int id) { last[id] = i; });
  for_each_register(graph.result, [&](int id) { last[id] = count; });
  return last;
}

void verify(const Graph& graph) {
  std::unordered_set<std::string_view> names;
  for (const Parameter& parameter : graph.parameters) {
    if (!names.insert(parameter.name).second) {
      fail(ErrorKind::Value, "{} has two parameters named {}", graph.name, parameter.name);
    }
  }
  const auto defined_before = [](int limit, const std::string& user) {
    return [limit, &user](int id) {
      if (id < 0 || id >= limit) fail(ErrorKind::Value, "{} reads value {} before it is defined", user, id);
    };
  };
  for (int i = 0; i < std::ssize(graph.nodes); ++i) {
    const Node& node = graph.nodes[i];
    for_each_register(node, defined_before(graph.register_of(i), node.name));
    if (!node.op) continue;
    if (const std::optional<std::string> fault = node.op->schema.mismatch(node, false)) {
      fail(ErrorKind::Type, "{}: {}", node.name, *fault);
    }
  }
  for_each_register(graph.result, defined_before(graph.register_count(), "the result of " + graph.name));
}

}  // namespace tiercel
