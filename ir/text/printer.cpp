#include "ir/text/printer.h"

#include <fmt/core.h>

#include <set>

#include "ir/support/join.h"

namespace tiercel {
namespace {

std::string to_string(const Parameter& parameter) {
  const Annotation& annotation = parameter.annotation;
  const auto dim_text = [](const Annotation::Dim& dim) {
    return std::holds_alternative<int64_t>(dim) ? std::to_string(std::get<int64_t>(dim)) : std::get<std::string>(dim);
  };
  switch (annotation.kind) {
    case Annotation::Kind::Int: return parameter.name + ": int";
    case Annotation::Kind::Float: return parameter.name + ": float";
    case Annotation::Kind::Tensor:
      return fmt::format("{}: {}[{}]", parameter.name, name_of(annotation.dtype),
                         annotation.dims.empty() ? "()" : join(annotation.dims, dim_text));
    default: return parameter.name;
  }
}

class Printer {
 public:
  explicit Printer(const Graph& graph) : graph_(graph) {
    for (int id = 0; id < graph.register_count(); ++id) names_.push_back(graph.register_name(id));
    const std::set<std::string> taken(names_.begin(), names_.end());
    int number = 0;
    for (std::string& name : names_) {
      if (!name.starts_with('%')) continue;
      do name = fmt::format("v{}", number++);
      while (taken.contains(name));
    }
  }

  std::string print() const {
    using enum Node::Kind;
    std::string text = fmt::format("def {}({}):\n", graph_.name,
                                   join(graph_.parameters, [](const Parameter& p) { return to_string(p); }));
    size_t depth = 1;
    const auto write = [&](const std::string& line) { text += std::string(4 * depth, ' ') + line + "\n"; };
    for (const Node& node : graph_.nodes) {
      if (node.kind == Else || node.kind == End) {
        if (text.ends_with(":\n")) write("pass");
        --depth;
      }
      if (node.kind != End) write(print(node));
      if (node.kind == If || node.kind == Else || node.kind == Loop) ++depth;
    }
    write("return " + print(graph_.result));
    return text;
  }

 private:
  std::string print(const Node& node) const {
    std::string arguments = join(node.args, [&](const Operand& arg) { return print(arg); });
    for (const auto& [key, arg] : node.kwargs) arguments += (arguments.empty() ? "" : ", ") + key + "=" + print(arg);
    switch (node.kind) {
      case Node::Kind::If: return "if " + arguments + ":";
      case Node::Kind::Else: return "else:";
      case Node::Kind::Loop: return "while True:";
      case Node::Kind::Break: return "break";
      case Node::Kind::Continue: return "continue";
      case Node::Kind::Return: return "return " + arguments;
      default:
        return names_[node.result] + " = " +
               (node.name == kAssign ? arguments : fmt::format("{}({})", node.name, arguments));
    }
  }

  std::string print(const Operand& operand) const {
    if (const auto* literal = std::get_if<Literal>(&operand.value)) return tiercel::to_string(*literal);
    if (const auto* reg = std::get_if<Register>(&operand.value)) return names_[reg->id];
    const auto& items = std::get<std::vector<Operand>>(operand.value);
    return "(" + join(items, [&](const Operand& item) { return print(item); }) + (items.size() == 1 ? ",)" : ")");
  }

  const Graph& graph_;
  std::vector<std::string> names_;  // by register
};

// Each function comes after those that it calls.
void print_with_callees(const Graph& graph, std::set<const Graph*>& printed, std::string& text) {
  for (const Node& node : graph.nodes) {
    if (node.callee && printed.insert(node.callee.get()).second) print_with_callees(*node.callee, printed, text);
  }
  text += (text.empty() ? "" : "\n") + Printer(graph).print();
}

}  // namespace

std::string to_string(const Graph& graph) {
  std::set<const Graph*> printed;
  std::string text;
  print_with_callees(graph, printed, text);
  return text;
}

}  // namespace tiercel
