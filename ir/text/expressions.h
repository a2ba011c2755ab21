// Parses expressions, adding their ops to a graph.
#pragma once

#include <map>
#include <set>

#include "ir/graph/graph.h"
#include "ir/text/cursor.h"
#include "ir/text/scope.h"

namespace tiercel {

class ExpressionParser {
 public:
  // A value, or somewhere that one can be loaded from or stored to.
  struct Place {
    enum class Kind : uint8_t { Value, Variable, Attribute, Item };

    Kind kind;
    const Token* token;
    Operand object, key;
  };

  ExpressionParser(Cursor& cursor, Graph& graph, const Scope& scope);

  Operand expression();
  // With commas, a tuple.
  Operand expressions();
  Place place();
  Operand load(const Place& place);
  void store(const Place& place, const Operand& value);

  void erase(const Place& place);

  // An op with no token of its own is placed at its statement.
  void begin_statement() { statement_ = &in_.peek(); }
  Operand call(std::string_view op, std::vector<Operand> args, const Token* at = nullptr);
  Register assign(const Operand& value, int variable = -1);
  void control(Node::Kind kind, std::vector<Operand> args = {});
  void begin_if(const Operand& condition);

  void add_parameter(const Token& name, Annotation annotation);
  // In a loop, a variable may be read above its assignment.
  void set_in_loop(bool in_loop) { in_loop_ = in_loop; }
  // Raises if one of those was never assigned.
  void finish() const;

 private:
  Operand logical(bool is_or);
  Operand negation();
  Operand comparison();
  Operand binary(int least_precedence);
  Operand unary();
  Place atom();
  Place named();
  Operand list_items();
  Operand subscript();
  Operand named_call(const Token& token, const std::string& name, std::vector<Operand> receiver);
  Register variable(const Token& name, bool assigns);
  // Outside any function, a variable is an item of the parameter.
  Place located(const Place& place, bool assigns);
  std::string source(const Token* at = nullptr) const;

  Cursor& in_;
  Graph& graph_;
  const Scope& scope_;
  const Token* statement_;
  std::map<std::string, Register> variables_;
  std::map<std::string, const Token*> unassigned_;
  bool in_loop_ = false;
};

// The value of a Number token.
Literal number_of(const Token& token, bool negative = false);

// The op of an operator such as "+", without its namespace.
std::optional<std::string_view> operator_named(std::string_view symbol);

}  // namespace tiercel
