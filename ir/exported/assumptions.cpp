#include "ir/exported/assumptions.h"

#include <algorithm>

#include "ir/ops/op_nodes.h"
#include "ir/support/error.h"
#include "ir/support/join.h"
#include "ir/text/parser.h"

namespace tiercel::exported {
namespace {

std::string subscript(const Literal& key) {
  const auto* name = std::get_if<std::string>(&key);
  return name ? fmt::format("['{}']", *name) : fmt::format("[{}]", to_string(key));
}

// For each port, the ways that the text may refer to it.
void spell(const Tree& tree, const std::vector<std::string>& prefixes,
           std::vector<std::vector<std::string>>& spellings) {
  if (tree.kind == Tree::Kind::Leaf) spellings.push_back(prefixes);
  for (int64_t child = 0; child < std::ssize(tree.children); ++child) {
    const Literal key = tree.keys.empty() ? Literal(child) : tree.keys[child];
    const auto* field = std::get_if<std::string>(&key);
    std::vector<std::string> longer;
    for (const std::string& prefix : prefixes) {
      longer.push_back(prefix + subscript(tree.kind == Tree::Kind::Dict ? key : Literal(child)));
      if (field && tree.type != "builtins.dict" && longer.size() < 16) longer.push_back(prefix + "." + *field);
    }
    spell(tree.children[child], longer, spellings);
  }
}

std::vector<std::vector<std::string>> spellings_of(const Tree& arguments) {
  std::vector<std::vector<std::string>> spellings;
  for (size_t place = 0; place < arguments.children.size(); ++place) {
    const std::string name = std::get<std::string>(arguments.keys[place]);
    std::vector<std::string> roots = {fmt::format("L['{}']", name), fmt::format("L['kwargs']['{}']", name),
                                      fmt::format("L['args'][{}]", place)};
    // The items of `*xs` are named xs_0, xs_1 and so on.
    if (const size_t cut = name.rfind('_'); cut != std::string::npos)
      roots.push_back(fmt::format("L['{}'][{}]", name.substr(0, cut), name.substr(cut + 1)));
    spell(arguments.children[place], roots, spellings);
  }
  for (size_t port = 0; port < spellings.size(); ++port)
    spellings[port].push_back(fmt::format("L['flat_args'][{}]", port));
  return spellings;
}

void replace_all(std::string& text, const std::string& old, const std::string& fresh) {
  for (size_t at = text.find(old); at != std::string::npos; at = text.find(old, at + fresh.size()))
    text.replace(at, old.size(), fresh);
}

// Gives `**named` the name that the spellings use.
std::string with_usual_keywords(std::string text, const Tree& arguments) {
  for (size_t at = text.find("L['"); at != std::string::npos; at = text.find("L['", at)) {
    at += 3;
    const std::string name = text.substr(at, text.find('\'', at) - at);
    if (std::string_view(text).substr(at + name.size()).starts_with("']['") &&
        std::ranges::count(arguments.keys, Literal(name)) == 0 && name != "self")
      text.replace(at, name.size(), "kwargs");
  }
  return text;
}

// Nothing, unless it is a function that only computes with sizes.
std::optional<Graph> arithmetic_in(const std::string& source) {
  const auto is_plain = [](const Node& node) {
    return node.kind != Node::Kind::Op ||
           (node.op && !node.name.ends_with("attr") && !node.name.starts_with("method.") &&
            (!node.name.starts_with("aten.") || node.name.starts_with("aten.sym_")));
  };
  try {
    Graph graph = parse(source);
    return std::ranges::all_of(graph.nodes, is_plain) ? std::optional(std::move(graph)) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

// The test's parameters are the graph's first ones.
Operand splice(Graph test, Graph& graph) {
  const int parameters = static_cast<int>(test.parameters.size());
  const int shift = graph.register_count() - parameters;
  graph.locals.resize(graph.locals.size() + test.locals.size());
  const std::function<void(Operand&)> move = [&](Operand& operand) {
    if (auto* reg = std::get_if<Register>(&operand.value); reg && reg->id >= parameters) reg->id += shift;
    if (auto* items = std::get_if<std::vector<Operand>>(&operand.value)) std::ranges::for_each(*items, move);
  };
  for (Node& node : test.nodes) {
    std::ranges::for_each(node.args, move);
    for (auto& [name, operand] : node.kwargs) move(operand);
    if (node.result >= 0) node.result += shift;
    node.source.clear();
    graph.nodes.push_back(std::move(node));
  }
  move(test.result);
  return test.result;
}

}  // namespace

void add_assumption(const std::string& expression, Program& program) {
  std::string code = with_usual_keywords(expression, program.arguments), shown = code;
  std::vector<std::string> parameters;
  for (const std::vector<std::string>& spellings : spellings_of(program.arguments)) {
    const std::string& name = program.inputs[parameters.size()].name;
    parameters.push_back(fmt::format("x{}", parameters.size()));
    for (const std::string& spelling : spellings) {
      replace_all(code, spelling, parameters.back());
      replace_all(shown, spelling, name);
    }
  }
  std::erase_if(code, [](char c) { return c == '\n' || c == '\r'; });
  std::optional<Graph> test =
      arithmetic_in(fmt::format("def test({}): return bool({})", join(parameters, std::identity()), code));
  if (!test)
    return program.warnings.push_back(
        fmt::format("{} assumes that {}, which Tiercel cannot check", program.graph.name, shown));
  const Operand holds = splice(std::move(*test), program.graph);
  add_op(program.graph, {.name = "builtins.check",
                         .args = {holds, {Literal(shown + " is false")}},
                         .source = "the inputs are not like those that the program was exported for"});
}

}  // namespace tiercel::exported
