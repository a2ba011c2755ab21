#include "ir/text/expressions.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "ir/ops/op_nodes.h"
#include "ir/text/calls.h"

namespace tiercel {
namespace {

using Kind = Token::Kind;
using Operands = std::vector<Operand>;
using Place = ExpressionParser::Place;

struct Operator {
  std::string_view symbol;
  int precedence;
  std::string_view op;
};

constexpr int kComparison = 0, kPower = 7;
constexpr auto kOperators = std::to_array<Operator>({
    {"==", kComparison, "eq"}, {"!=", kComparison, "ne"}, {"<", kComparison, "lt"}, {"<=", kComparison, "le"},
    {">", kComparison, "gt"},  {">=", kComparison, "ge"}, {"|", 1, "or_"},          {"^", 2, "xor"},
    {"&", 3, "and_"},          {"<<", 4, "lshift"},       {">>", 4, "rshift"},      {"+", 5, "add"},
    {"-", 5, "sub"},           {"*", 6, "mul"},           {"/", 6, "truediv"},      {"//", 6, "floordiv"},
    {"%", 6, "mod"},           {"@", 6, "matmul"},        {"**", kPower, "pow"},
});

const Operator* operator_at(const Token& token) {
  const auto* found = std::ranges::find(kOperators, token.text, &Operator::symbol);
  return token.kind == Kind::Symbol && found != kOperators.end() ? found : nullptr;
}

}  // namespace

std::optional<std::string_view> operator_named(std::string_view symbol) {
  const auto* found = std::ranges::find(kOperators, symbol, &Operator::symbol);
  return found == kOperators.end() ? std::nullopt : std::optional(found->op);
}

Literal number_of(const Token& token, bool negative) {
  std::string text = (negative ? "-" : "") + token.text;
  std::erase(text, '_');
  const auto read = [&](auto value) -> Literal {
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc() || end != text.data() + text.size()) {
      reject(token, fmt::format("'{}' is not a number that fits 64 bits", token.text));
    }
    return value;
  };
  return text.find_first_of(".eE") == std::string::npos ? read(int64_t{}) : read(double{});
}

ExpressionParser::ExpressionParser(Cursor& cursor, Graph& graph, const Scope& scope)
    : in_(cursor), graph_(graph), scope_(scope), statement_(&cursor.peek()) {
  if (!scope.variables) return;
  graph_.parameters.push_back({"<variables>"});
  for (const std::string& name : *scope.variables) variables_[name] = {0};
}

std::string ExpressionParser::source(const Token* at) const {
  if (!scope_.label) return fmt::format("line {}", in_.peek().line);
  const Token& token = at ? *at : *statement_;
  return fmt::format("{}line {}, column {}", *scope_.label, token.line, token.column);
}

Operand ExpressionParser::call(std::string_view op, Operands args, const Token* at) {
  return {add_op(graph_, {.name = std::string(op), .args = std::move(args), .source = source(at)})};
}

Register ExpressionParser::assign(const Operand& value, int variable) {
  return add_op(graph_, {.name = std::string(kAssign), .args = {value}, .result = variable, .source = source()});
}

void ExpressionParser::control(Node::Kind kind, Operands args) { graph_.add_control(kind, std::move(args), source()); }

void ExpressionParser::begin_if(const Operand& condition) {
  const auto* reg = std::get_if<Register>(&condition.value);
  const bool is_bool =
      reg && !graph_.nodes.empty() && graph_.nodes.back().name == kTruth && graph_.nodes.back().result == reg->id;
  control(Node::Kind::If, {is_bool ? condition : call(kTruth, {condition})});
}

void ExpressionParser::add_parameter(const Token& name, Annotation annotation) {
  if (is_reserved(name.text)) reject(name, fmt::format("'{}' is reserved", name.text));
  if (!variables_.emplace(name.text, Register{graph_.register_count()}).second) {
    reject(name, fmt::format("there are two parameters named '{}'", name.text));
  }
  graph_.parameters.push_back({name.text, std::move(annotation)});
}

Register ExpressionParser::variable(const Token& name, bool assigns) {
  if (assigns) unassigned_.erase(name.text);
  if (const auto found = variables_.find(name.text); found != variables_.end()) return found->second;
  if (is_reserved(name.text)) reject(name, fmt::format("'{}' is reserved", name.text));
  if (!assigns) unassigned_[name.text] = &name;
  if (!assigns && !in_loop_) finish();
  return variables_[name.text] = graph_.add_local(name.text);
}

void ExpressionParser::finish() const {
  for (const auto& [name, token] : unassigned_) reject(*token, fmt::format("'{}' is not defined", name));
}

Place ExpressionParser::located(const Place& place, bool assigns) {
  if (place.kind != Place::Kind::Variable || !scope_.variables) return place;
  variable(*place.token, assigns);
  return {Place::Kind::Item, place.token, {Register{0}}, {Literal(place.token->text)}};
}

void ExpressionParser::erase(const Place& named) {
  const Place place = located(named, false);
  if (place.kind != Place::Kind::Item && place.kind != Place::Kind::Attribute)
    reject(*statement_, "only an item or an attribute can be deleted");
  call(place.kind == Place::Kind::Item ? "operator.delitem" : "builtins.delattr", {place.object, place.key});
}

Operand ExpressionParser::load(const Place& named) {
  const Place place = located(named, false);
  switch (place.kind) {
    case Place::Kind::Variable: return {variable(*place.token, false)};
    case Place::Kind::Attribute: return call("builtins.getattr", {place.object, place.key}, place.token);
    case Place::Kind::Item: return call("operator.getitem", {place.object, place.key}, place.token);
    default: return place.object;
  }
}

void ExpressionParser::store(const Place& named, const Operand& value) {
  const Place place = located(named, true);
  if (place.kind == Place::Kind::Value) reject(*place.token, "this cannot be assigned to");
  if (place.kind != Place::Kind::Variable) {
    call(place.kind == Place::Kind::Item ? "operator.setitem" : "builtins.setattr", {place.object, place.key, value});
    return;
  }
  // The op that has just made a temporary assigns the variable in its place.
  const auto* reg = std::get_if<Register>(&value.value);
  if (reg && !graph_.nodes.empty() && graph_.nodes.back().result == reg->id && reg->id == graph_.register_count() - 1 &&
      !graph_.locals.empty() && graph_.locals.back().empty()) {
    graph_.locals.pop_back();
    graph_.nodes.back().result = variable(*place.token, true).id;
  } else {
    assign(value, variable(*place.token, true).id);
  }
}

Operand ExpressionParser::expressions() {
  Operands items = {expression()};
  if (!in_.is(",")) return items.front();
  while (in_.accept(",") && in_.peek().kind != Kind::Newline && !in_.is(":")) items.push_back(expression());
  return {std::move(items)};
}

Operand ExpressionParser::expression() {
  const Cursor::Nested nested(in_);
  const size_t start = in_.place();
  const std::optional<size_t> middle = in_.find({"if", "else", "for", ",", ":"});
  if (!middle || !in_.is("if", *middle - start)) return logical(true);

  // `a if test else b` runs its middle first.
  const Register result = graph_.add_local();
  in_.seek(*middle + 1);
  begin_if(logical(true));
  in_.expect("else");
  const size_t otherwise = in_.place();
  in_.seek(start);
  assign(logical(true), result.id);
  in_.expect("if");
  control(Node::Kind::Else);
  in_.seek(otherwise);
  assign(expression(), result.id);
  control(Node::Kind::End);
  return {result};
}

Operand ExpressionParser::logical(bool is_or) {
  const auto operand = [&] { return is_or ? logical(false) : negation(); };
  Operand first = operand();
  if (!in_.is(is_or ? "or" : "and")) return first;
  const Register result = assign(first);
  while (in_.accept(is_or ? "or" : "and")) {
    begin_if({result});
    if (is_or) control(Node::Kind::Else);
    assign(operand(), result.id);
    control(Node::Kind::End);
  }
  return {result};
}

Operand ExpressionParser::negation() {
  if (!in_.accept("not")) return comparison();
  const Cursor::Nested nested(in_);
  return call("operator.not_", {negation()});
}

Operand ExpressionParser::comparison() {
  const auto follows = [&] {
    const Operator* found = operator_at(in_.peek());
    return (found && found->precedence == kComparison) || in_.is("is") || in_.is("in") ||
           (in_.is("not") && in_.is("in", 1));
  };
  Operand left = binary(kComparison + 1);
  const auto compare = [&] {
    bool negated = in_.accept("not");
    const Token& symbol = in_.next();
    if (symbol.text == "is") negated = in_.accept("not");
    const Operand before = left;
    left = binary(kComparison + 1);
    const Operand outcome =
        symbol.text == "in"
            ? call("operator.contains", {left, before}, &symbol)
            : call(fmt::format("operator.{}", operator_named(symbol.text).value_or("is_")), {before, left}, &symbol);
    return negated ? call("operator.not_", {outcome}) : outcome;
  };
  if (!follows()) return left;
  Operand result = compare();
  while (follows()) {
    begin_if(result);
    assign(compare(), std::get<Register>(result.value).id);
    control(Node::Kind::End);
  }
  return result;
}

Operand ExpressionParser::binary(int least_precedence) {
  Operand left = unary();
  for (const Operator* found = operator_at(in_.peek()); found && found->precedence >= least_precedence;
       found = operator_at(in_.peek())) {
    const Token& symbol = in_.next();
    left = call(fmt::format("operator.{}", found->op), {left, binary(found->precedence + 1)}, &symbol);
  }
  return left;
}

Operand ExpressionParser::unary() {
  const Cursor::Nested nested(in_);
  if (in_.is("-") && (in_.peek(1).kind == Kind::Number || in_.is("inf", 1)) && !in_.is("**", 2)) {
    in_.next();
    return {in_.accept("inf") ? Literal(-HUGE_VAL) : number_of(in_.next(), true)};
  }
  if (in_.accept("-")) return call("operator.neg", {unary()});
  if (in_.accept("~")) return call("operator.invert", {unary()});
  if (in_.accept("+")) return unary();
  const Operand base = load(place());
  return in_.accept("**") ? call("operator.pow", {base, unary()}) : base;
}

Place ExpressionParser::place() {
  Place place = atom();
  while (in_.is("[") || in_.is(".")) {
    const Operand object = load(place);
    if (in_.accept("[")) {
      place = {Place::Kind::Item, place.token, object, subscript()};
      continue;
    }
    in_.next();
    const Token& name = in_.take(Kind::Name, "an attribute or a method");
    place = in_.is("(") ? Place{Place::Kind::Value, &name, named_call(name, name.text, {object})}
                        : Place{Place::Kind::Attribute, &name, object, Operand{Literal(name.text)}};
  }
  return place;
}

Operand ExpressionParser::list_items() {
  Operands items;
  in_.expect("[");
  in_.comma_separated("]", [&] { items.push_back(expression()); });
  return {std::move(items)};
}

Place ExpressionParser::atom() {
  const Token& token = in_.peek();
  const auto value = [&](Operand operand) { return Place{Place::Kind::Value, &token, std::move(operand)}; };
  Operands items;
  if (token.kind == Kind::Number) return value({number_of(in_.next())});
  if (token.kind == Kind::String) return value({Literal(in_.next().text)});
  if (in_.accept("...")) return value({Literal(Keyword{kEllipsis})});
  if (in_.is("[")) return value(call("builtins.list", {list_items()}));
  if (in_.accept("(")) {
    const bool comma = in_.comma_separated(")", [&] { items.push_back(expression()); });
    return value(items.size() == 1 && !comma ? items.front() : Operand{std::move(items)});
  }
  if (!in_.accept("{")) return named();
  in_.comma_separated("}", [&] {
    const Operand key = expression();
    in_.expect(":");
    items.push_back({Operands{key, expression()}});
  });
  return value(call("builtins.dict", {{std::move(items)}}));
}

Place ExpressionParser::named() {
  const Token& token = in_.take(Kind::Name, "an expression");
  if (is_python_keyword(token.text)) reject(token, fmt::format("'{}' is not supported here", token.text));
  // An unknown name before a dot is a namespace, as in `aten.relu.default(x)`.
  std::string name = token.text;
  size_t ahead = 0;
  for (; in_.is(".", ahead) && in_.peek(ahead + 1).kind == Kind::Name; ahead += 2)
    name += "." + in_.peek(ahead + 1).text;
  const bool is_namespace =
      is_reserved(token.text) || token.text == "math" || ahead == 4 || name.starts_with("method.");
  if (in_.is("(", ahead) && (ahead == 0 || (is_namespace && !variables_.contains(token.text)))) {
    in_.seek(in_.place() + ahead);
    // A shell has functions of its own that stand for PyTorch's, such as `torch.randn`.
    if (const std::string last = name.substr(name.find('.') + 1);
        scope_.label && token.text == "torch" && scope_.functions.contains(last) && !names_an_op(last))
      name = last;
    return {Place::Kind::Value, &token, named_call(token, name, {})};
  }
  const bool is_torch = token.text == "torch" && ahead == 2;
  std::optional<Literal> constant = constant_named(is_torch ? in_.peek(1).text : token.text);
  if (is_torch && !constant) constant = dtype_named(in_.peek(1).text);
  if (!constant) return {Place::Kind::Variable, &token};
  if (is_torch) in_.seek(in_.place() + ahead);
  return {Place::Kind::Value, &token, {std::move(*constant)}};
}

Operand ExpressionParser::subscript() {
  Operands items;
  const bool comma = in_.comma_separated("]", [&] {
    const auto bound = [&] { return in_.is(":") || in_.is(",") || in_.is("]") ? Operand{} : expression(); };
    const Operand start = in_.is(":") ? Operand{} : expression();
    if (!in_.accept(":")) return items.push_back(start);
    const Operand stop = bound();
    items.push_back(call("builtins.slice", {start, stop, in_.accept(":") ? bound() : Operand{}}));
  });
  return items.size() == 1 && !comma ? items.front() : Operand{std::move(items)};
}

Operand ExpressionParser::named_call(const Token& token, const std::string& name, Operands receiver) {
  const bool is_method = !receiver.empty();
  // Inside `def relu`, `relu` is still the op.
  const bool is_function = !is_method && scope_.functions.contains(name) && !(name == graph_.name && names_an_op(name));
  const auto argument = [&] {
    if (!in_.is("[") || is_function || !takes_lists_as_tuples(name, is_method)) return expression();
    const size_t start = in_.place();
    in_.next();
    const size_t ahead = in_.find({"]"}).value_or(start) + 1 - start;
    in_.seek(start);
    return in_.is(",", ahead) || in_.is(")", ahead) ? list_items() : expression();
  };
  Node node{name, std::move(receiver)};
  in_.expect("(");
  in_.comma_separated(")", [&] {
    if (in_.peek().kind == Kind::Name && in_.is("=", 1)) {
      std::string key = in_.next().text;
      in_.next();
      node.kwargs.emplace_back(std::move(key), argument());
      return;
    }
    if (!node.kwargs.empty()) reject(in_.peek(), "a positional argument follows a keyword argument");
    node.args.push_back(argument());
  });
  if (!is_function) node = resolve_call(token, std::move(node), is_method);
  node.source = source(&token);
  return {add_op(graph_, std::move(node))};
}

}  // namespace tiercel
