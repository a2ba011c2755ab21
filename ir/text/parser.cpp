// Statements. Expressions are in expressions.cpp.
#include "ir/text/parser.h"

#include <fmt/core.h>

#include "ir/text/expressions.h"
#include "ir/text/linking.h"

namespace tiercel {
namespace {

using Kind = Token::Kind;
using Place = ExpressionParser::Place;

Operand integer(int64_t value) { return {Literal(value)}; }

class Parser {
 public:
  Parser(Cursor& cursor, const Scope& scope) : in_(cursor), out_(in_, graph_, scope) {}

  Graph statements() && {
    while (in_.peek().kind != Kind::End) graph_.result = statement();
    out_.finish();
    return std::move(graph_);
  }

  Graph function() && {
    in_.expect("def");
    graph_.name = in_.take(Kind::Name, "the function's name").text;
    in_.expect("(");
    in_.comma_separated(")", [&] {
      const Token& name = in_.take(Kind::Name, "a parameter");
      out_.add_parameter(name, in_.accept(":") ? annotation() : Annotation{});
    });
    block();
    out_.finish();
    if (!graph_.nodes.empty() && graph_.nodes.back().kind == Node::Kind::Return) {
      graph_.result = graph_.nodes.back().args.front();
      graph_.nodes.pop_back();
    }
    return std::move(graph_);
  }

 private:
  Annotation annotation() {
    if (in_.accept("int")) return {Annotation::Kind::Int};
    if (in_.accept("float")) return {Annotation::Kind::Float};
    const std::optional<DType> dtype = dtype_named(in_.peek().text);
    if (!dtype) in_.unexpected("int, float, or a dtype with sizes such as float32[n, 3]");
    in_.next();
    Annotation result{Annotation::Kind::Tensor, *dtype};
    in_.expect("[");
    if (in_.accept("(")) in_.expect(")");
    in_.comma_separated("]", [&] {
      if (in_.peek().kind == Kind::Name) return result.dims.push_back(in_.next().text);
      const Token& size = in_.take(Kind::Number, "a size");
      const Literal value = number_of(size);
      if (!std::holds_alternative<int64_t>(value)) reject(size, "a size must be a whole number");
      result.dims.emplace_back(std::get<int64_t>(value));
    });
    return result;
  }

  void block() {
    const Cursor::Nested nested(in_);
    in_.expect(":");
    if (in_.peek().kind != Kind::Newline) return void(line());
    in_.next();
    in_.take(Kind::Indent, "an indented body");
    while (in_.peek().kind != Kind::Dedent) statement();
    in_.next();
  }

  // Returns its value, if it is an expression.
  Operand statement() {
    out_.begin_statement();
    if (in_.accept("if")) {
      branch();
    } else if (in_.accept("while")) {
      while_loop();
    } else if (in_.accept("for")) {
      for_loop();
    } else {
      return line();
    }
    return {};
  }

  void branch() {
    const Cursor::Nested nested(in_);
    out_.begin_if(out_.expression());
    block();
    if (in_.is("elif") || in_.is("else")) {
      out_.control(Node::Kind::Else);
      in_.next().text == "elif" ? branch() : block();
    }
    out_.control(Node::Kind::End);
  }

  void break_unless(const Operand& condition) {
    out_.begin_if(condition);
    for (const Node::Kind kind : {Node::Kind::Else, Node::Kind::Break, Node::Kind::End}) out_.control(kind);
  }

  void loop(const std::function<void()>& head) {
    out_.set_in_loop(++loops_ > 0);
    out_.control(Node::Kind::Loop);
    head();
    block();
    out_.control(Node::Kind::End);
    out_.set_in_loop(--loops_ > 0);
  }

  void while_loop() {
    loop([&] { in_.is(":", 1) && in_.accept("True") ? void() : break_unless(out_.expression()); });
  }

  // A range is only counted through, so its length can stay symbolic.
  void for_loop() {
    const size_t names = in_.place();
    const std::optional<size_t> keyword = in_.find({"in"});
    if (!keyword) in_.unexpected("variables and 'in'");
    in_.seek(*keyword + 1);
    const bool counts = is_whole_range();
    std::vector<Operand> bounds;
    if (counts) {
      const Token& range = in_.next();
      in_.next();
      in_.comma_separated(")", [&] { bounds.push_back({out_.assign(out_.expression())}); });
      if (bounds.empty() || bounds.size() > 3) reject(range, "range takes one to three arguments");
    }
    const Operand items = counts ? Operand{} : out_.call("builtins.iterable", {out_.expressions()});
    const Operand step = bounds.size() == 3 ? bounds[2] : integer(1);
    const Register index = out_.assign(bounds.size() > 1 ? bounds[0] : integer(0));
    const size_t body = in_.place();
    loop([&] {
      const Operand stop = counts ? bounds[bounds.size() > 1 ? 1 : 0] : out_.call("builtins.len", {items});
      break_unless(out_.call("builtins.precedes", {{index}, stop, step}));
      in_.seek(names);
      targets(counts ? Operand{out_.assign({index})} : out_.call("operator.getitem", {items, {index}}), "in");
      out_.assign(out_.call("operator.add", {{index}, step}), index.id);
      in_.seek(body);
    });
  }

  bool is_whole_range() {
    if (!in_.is("range") || !in_.is("(", 1)) return false;
    const size_t start = in_.place();
    in_.seek(start + 2);
    const std::optional<size_t> close = in_.find({")"});
    in_.seek(start);
    return close && in_.is(":", *close + 1 - start);
  }

  Operand line() {
    Operand value;
    out_.begin_statement();
    const Token& first = in_.peek();
    if (in_.accept("return")) {
      out_.control(Node::Kind::Return, {in_.peek().kind == Kind::Newline ? Operand{} : out_.expressions()});
    } else if (in_.accept("break") || in_.accept("continue")) {
      if (loops_ == 0) reject(first, fmt::format("'{}' is outside a loop", first.text));
      out_.control(first.text == "break" ? Node::Kind::Break : Node::Kind::Continue);
    } else if (in_.accept("assert")) {
      const Operand holds = out_.call(kTruth, {out_.expression()});
      out_.call("builtins.check",
                {holds, in_.accept(",") ? out_.expression() : Operand{Literal("the assertion is false")}});
    } else if (in_.accept("del")) {
      out_.erase(out_.place());
    } else if (in_.find({"="})) {
      assignment();
    } else if (in_.find({"+=", "-=", "*=", "/=", "//=", "%=", "**=", "&=", "|=", "^="})) {
      update();
    } else if (!in_.accept("pass")) {
      value = out_.expressions();
    }
    in_.take(Kind::Newline, "the end of the line");
    return value;
  }

  // As in Python, the value comes first, and then the targets from left to right.
  void assignment() {
    const size_t start = in_.place();
    int count = 0;
    for (; const std::optional<size_t> sign = in_.find({"="}); ++count) in_.seek(*sign + 1);
    Operand value = out_.expressions();
    if (count > 1) value = {out_.assign(value)};
    const size_t end = in_.place();
    in_.seek(start);
    for (; count > 1; --count) targets({out_.assign(value)}, "=");
    targets(value, "=");
    in_.seek(end);
  }

  // Up to and past `closer`.
  void targets(const Operand& value, std::string_view closer) {
    const Cursor::Nested nested(in_);
    const size_t start = in_.place();
    int64_t count = 0;
    bool unpacks = closer == "]";
    for (std::optional<size_t> stop; !in_.is(closer) && (stop = in_.find({",", closer})); ++count) {
      in_.seek(*stop);
      unpacks = in_.accept(",") || unpacks;
    }
    in_.seek(start);
    if (count == 0) in_.unexpected("something to assign to");
    const Operand items = unpacks ? out_.call("builtins.unpack", {value, integer(count)}) : Operand{};
    int64_t place = 0;
    in_.comma_separated(closer, [&] {
      const Operand item = unpacks ? out_.call("operator.getitem", {items, integer(place++)}) : value;
      if (in_.is("(") || in_.is("[")) return targets(item, in_.next().text == "(" ? ")" : "]");
      out_.store(out_.place(), item);
    });
  }

  void update() {
    const Place place = out_.place();
    const Operand old = out_.load(place);
    const std::string_view sign = in_.peek().text;
    std::optional<std::string_view> op =
        sign.ends_with('=') ? operator_named(sign.substr(0, sign.size() - 1)) : std::nullopt;
    if (!op || *op == "lt" || *op == "gt") in_.unexpected("an operator such as '+='");
    if (op->ends_with('_')) op->remove_suffix(1);
    in_.next();
    out_.store(place, out_.call(fmt::format("operator.i{}", *op), {old, out_.expressions()}));
  }

  Cursor& in_;
  Graph graph_;
  ExpressionParser out_;
  int loops_ = 0;
};

}  // namespace

std::vector<Graph> parse_functions(std::string_view source, Scope scope) {
  Cursor in(source, scope.first_line);
  std::set<std::string> names;
  for (size_t ahead = 0; in.peek(ahead).kind != Kind::End; ++ahead) {
    const Token& name = in.peek(ahead + 1);
    if (in.is("def", ahead) && name.kind == Kind::Name && !names.insert(name.text).second)
      reject(name, fmt::format("'{}' is defined twice", name.text));
  }
  scope.functions.merge(names);
  std::vector<Graph> functions;
  do functions.push_back(Parser(in, scope).function());
  while (in.is("def"));
  in.take(Kind::End, "another def or the end of the text");
  return functions;
}

Graph parse(std::string_view source) { return link(parse_functions(source, {})); }

Graph parse_statements(std::string_view source, const Scope& scope) {
  Cursor in(source, scope.first_line);
  return Parser(in, scope).statements();
}

}  // namespace tiercel
