// Ops that take subgraphs, as branches, loops and plain code.
#include "ir/exported/translator.h"

namespace tiercel::exported {
namespace {

Operand integer(int64_t value) { return {Literal(value)}; }

Operands joined(Operands first, const Operands& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

const Json& body_of(const Json& input) { return input.at("arg").at("as_graph").at("graph"); }

}  // namespace

std::optional<Operands> Translator::add_higher_order(std::string_view name, const Json& inputs) {
  const auto from = [&](size_t first) {
    Operands rest;
    for (size_t place = first; place < inputs.size(); ++place)
      rest = joined(std::move(rest), items_of(inputs.at(place)));
    return rest;
  };
  if (name == "hints_wrapper" && inputs.at(2).at("arg").front().empty())
    return subgraph(inputs.at(0), items_of(inputs.at(1)), autocasts_);
  if (name == "wrap" || name == "strict_mode") return subgraph(inputs.at(0), from(1), autocasts_);
  if (name == "wrap_with_set_grad_enabled") return subgraph(inputs.at(1), from(2), autocasts_);
  if (name == "wrap_with_autocast") return subgraph(inputs.at(4), from(5), autocasts_in(inputs));
  if (name == "invoke_subgraph") return subgraph(inputs.at(0), from(2), autocasts_);
  if (name == "cond") return add_cond(inputs);
  if (name == "while_loop") return add_while_loop(inputs);
  if (name == "map_impl") return add_scan(inputs.at(0), {}, items_of(inputs.at(1)), from(2));
  if (name == "scan") return add_scan(inputs.at(0), items_of(inputs.at(1)), items_of(inputs.at(2)), from(3));
  return std::nullopt;
}

Operands Translator::subgraph(const Json& input, const Operands& arguments, const Autocasts& autocasts) {
  if (depth_ == limits::kDeepestSubgraphs) fail("its subgraphs nest more than {} deep", limits::kDeepestSubgraphs);
  Translator inner(body_of(input), graph_, autocasts);
  inner.depth_ = depth_ + 1;
  inner.source_ = source_;
  inner.module_ = module_;
  return std::move(inner).translate(arguments);
}

Operands Translator::add_cond(const Json& inputs) {
  const Operands operands = items_of(inputs.at(3));
  const Register chosen = graph_.add_local();
  graph_.add_control(Node::Kind::If, {emit(kTruth, {operand_of(Choice(inputs.at(0).at("arg")))})}, source_);
  for (const int branch : {1, 2}) {
    emit(kAssign, {{subgraph(inputs.at(branch), operands, autocasts_)}}, chosen.id);
    graph_.add_control(branch == 1 ? Node::Kind::Else : Node::Kind::End);
  }
  return unpacked({chosen}, body_of(inputs.at(1)).at("outputs").size());
}

void Translator::break_unless(const Operand& condition) {
  graph_.add_control(Node::Kind::If, {emit(kTruth, {condition})}, source_);
  for (const Node::Kind kind : {Node::Kind::Else, Node::Kind::Break, Node::Kind::End}) graph_.add_control(kind);
}

Operands Translator::add_while_loop(const Json& inputs) {
  Operands initial = items_of(inputs.at(2));
  const Operands others = items_of(inputs.at(3));
  // A loop that never runs returns copies.
  for (Operand& value : initial) {
    if (inputs.at(2).at("arg").contains("as_tensors")) value = emit("aten.clone.default", {value});
  }
  const Operand carried = emit(kAssign, {{initial}});
  graph_.add_control(Node::Kind::Loop);
  const Operands arguments = joined(unpacked(carried, initial.size()), others);
  break_unless(subgraph(inputs.at(0), arguments, autocasts_).at(0));
  emit(kAssign, {{subgraph(inputs.at(1), arguments, autocasts_)}}, std::get<Register>(carried.value).id);
  graph_.add_control(Node::Kind::End);
  return unpacked(carried, initial.size());
}

// The body takes the carried values, a row of each sequence and the others. It gives the carried values, and then rows
// to stack.
Operands Translator::add_scan(const Json& body, const Operands& initial, const Operands& sequences,
                              const Operands& others) {
  Operands stacks;
  while (initial.size() + stacks.size() < body_of(body).at("outputs").size())
    stacks.push_back(emit("builtins.list", {}));
  const Operand length = emit("aten.sym_size.int", {sequences.at(0), integer(0)});
  const Operand carried = emit(kAssign, {{initial}});
  const Operand row = emit(kAssign, {integer(0)});
  graph_.add_control(Node::Kind::Loop);
  break_unless(emit("operator.lt", {row, length}));
  Operands arguments = unpacked(carried, initial.size());
  for (const Operand& sequence : sequences) arguments.push_back(emit("aten.select.int", {sequence, integer(0), row}));
  Operands results = subgraph(body, joined(arguments, others), autocasts_);
  for (size_t i = 0; i < stacks.size(); ++i) emit("method.append", {stacks[i], results.at(initial.size() + i)});
  results.resize(initial.size());
  emit(kAssign, {{results}}, std::get<Register>(carried.value).id);
  emit("operator.add", {row, integer(1)}, std::get<Register>(row.value).id);
  graph_.add_control(Node::Kind::End);
  for (Operand& rows : stacks) rows = emit("aten.stack.default", {rows});
  return joined(unpacked(carried, initial.size()), stacks);
}

}  // namespace tiercel::exported
