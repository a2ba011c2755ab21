#include "ir/text/printer.h"

#include <fmt/core.h>

#include <algorithm>

#include "ir/join.h"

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
    const auto clashes = [&](const Parameter& parameter) {
      return parameter.name.starts_with(prefix_ + "v") &&
             parameter.name.find_first_not_of("0123456789", prefix_.size() + 1) == std::string::npos &&
             parameter.name.size() > prefix_.size() + 1;
    };
    while (std::ranges::any_of(graph.parameters, clashes)) prefix_ += "_";
  }

  std::string print() const {
    std::string text = fmt::format("def {}({}):\n", graph_.name,
                                   join(graph_.parameters, [](const Parameter& p) { return to_string(p); }));
    for (int i = 0; i < std::ssize(graph_.nodes); ++i) {
      const Node& node = graph_.nodes[i];
      std::string arguments = join(node.args, [&](const Operand& arg) { return print(arg); });
      for (const auto& [key, arg] : node.kwargs) arguments += (arguments.empty() ? "" : ", ") + key + "=" + print(arg);
      text += fmt::format("    {} = {}({})\n", name(graph_.register_of(i)), node.name, arguments);
    }
    return text + "    return " + print(graph_.result) + "\n";
  }

 private:
  std::string name(int id) const { return (id < graph_.register_of(0) ? "" : prefix_) + graph_.register_name(id); }

  std::string print(const Operand& operand) const {
    if (const auto* literal = std::get_if<Literal>(&operand.value)) return tiercel::to_string(*literal);
    if (const auto* reg = std::get_if<Register>(&operand.value)) return name(reg->id);
    return "[" + join(std::get<std::vector<Operand>>(operand.value), [&](const Operand& item) { return print(item); }) +
           "]";
  }

  const Graph& graph_;
  std::string prefix_;
};

}  // namespace

std::string to_string(const Graph& graph) { return Printer(graph).print(); }

}  // namespace tiercel
