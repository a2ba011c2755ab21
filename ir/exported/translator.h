// An exported graph's nodes, as nodes of a Graph. Subgraphs are written in line.
#pragma once

#include "ir/exported/schema.h"
#include "ir/graph.h"

namespace tiercel::exported {

using Operands = std::vector<Operand>;

class Translator {
 public:
  // `body` is the whole program's graph or a subgraph.
  Translator(const Json& body, Graph& graph) : body_(body), graph_(graph) {}

  // Returns its outputs.
  Operands translate(const Operands& inputs) &&;

 private:
  Operand operand_of(const Choice& argument) const;
  Operands items_of(const Json& input) const;
  void bind(const Choice& output, const Operand& value);
  Operand emit(std::string_view op, Operands args, int result = -1);
  Operands unpacked(const Operand& tuple, size_t count);

  void add_op(const std::string& name, const Json& node);
  std::optional<DType> autocast_type(const std::string& name, const Json& node) const;
  Operand converted(const Choice& argument, DType dtype);

  // These are in higher_order.cpp. The first returns nothing for an op that it does not know.
  std::optional<Operands> add_higher_order(std::string_view name, const Json& inputs);
  Operands subgraph(const Json& input, const Operands& arguments, bool autocasts);
  Operands add_cond(const Json& inputs);
  Operands add_while_loop(const Json& inputs);
  Operands add_scan(const Json& body, const Operands& initial, const Operands& sequences, const Operands& others);
  void break_unless(const Operand& condition);

  const Json& body_;
  Graph& graph_;
  std::unordered_map<std::string, Operand> values_;
  std::string source_, module_;  // of the node being translated
  bool autocasts_ = false;
  int depth_ = 0;
};

}  // namespace tiercel::exported
