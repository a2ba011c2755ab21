#include "ir/text/parser.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <map>
#include <utility>

#include "ir/op.h"
#include "ir/text/lexer.h"

namespace tiercel {
namespace {

using Kind = Token::Kind;
using Operands = std::vector<Operand>;

constexpr int kDeepestNesting = 200;

struct BinaryOperator {
  std::string_view symbol;
  int precedence;
  std::string_view op;
};

constexpr int kComparison = 0;
constexpr auto kOperators = std::to_array<BinaryOperator>({
    {"==", kComparison, "operator.eq"},
    {"!=", kComparison, "operator.ne"},
    {"<", kComparison, "operator.lt"},
    {"<=", kComparison, "operator.le"},
    {">", kComparison, "operator.gt"},
    {">=", kComparison, "operator.ge"},
    {"|", 1, "operator.or_"},
    {"^", 2, "operator.xor"},
    {"&", 3, "operator.and_"},
    {"+", 4, "operator.add"},
    {"-", 4, "operator.sub"},
    {"*", 5, "operator.mul"},
    {"/", 5, "operator.truediv"},
    {"//", 5, "operator.floordiv"},
    {"%", 5, "operator.mod"},
    {"@", 5, "aten.matmul.default"},
});

std::optional<Literal> constant_named(const std::string& name) {
  if (name == "None") return None{};
  if (name == "True" || name == "False") return name == "True";
  if (name == "inf") return HUGE_VAL;
  if (name == "nan") return std::nan("");
  if (is_keyword(name)) return Keyword{name};
  if (const std::optional<DType> dtype = dtype_named(name)) return *dtype;
  return std::nullopt;
}

bool is_python_keyword(std::string_view name) {
  constexpr auto kWords = std::to_array<std::string_view>(
      {"and",  "assert", "break",  "class",  "continue", "def",  "del",    "elif", "else",
       "for",  "from",   "if",     "import", "in",       "is",   "lambda", "not",  "or",
       "pass", "raise",  "return", "try",    "while",    "with", "yield"});
  return std::ranges::find(kWords, name) != kWords.end();
}

Operand integer(int64_t value) { return {Literal(value)}; }

class Parser {
 public:
  explicit Parser(std::string_view source) : tokens_(tokenize(source)) {}

  Graph function() && {
    expect("def");
    graph_.name = take(Kind::Name, "the function's name").text;
    expect("(");
    comma_separated(")", [&] { parameter(); });
    expect(":");
    take(Kind::Newline, "a new line");
    take(Kind::Indent, "an indented body");
    while (peek().kind != Kind::Dedent && !is("return")) statement();
    if (accept("return")) {
      if (peek().kind != Kind::Newline) graph_.result = expressions();
      take(Kind::Newline, "the end of the line");
    }
    take(Kind::Dedent, "the end of the function");
    take(Kind::End, "the end of the text");
    return std::move(graph_);
  }

 private:
  const Token& peek(size_t ahead = 0) const { return tokens_[std::min(at_ + ahead, tokens_.size() - 1)]; }
  bool is(std::string_view text, size_t ahead = 0) const {
    return peek(ahead).kind != Kind::String && peek(ahead).text == text;
  }
  bool accept(std::string_view text) { return is(text) && ++at_ != 0; }

  [[noreturn]] static void reject(const Token& token, std::string_view message) {
    syntax_error(token.line, token.column, message);
  }

  [[noreturn]] void unexpected(std::string_view wanted) const {
    const Token& token = peek();
    std::string found = token.kind == Kind::Indent ? "an indent" : "the end of the line";
    if (token.kind == Kind::End || token.kind == Kind::Dedent) found = "the end of the block";
    reject(token,
           fmt::format("expected {}, but found {}", wanted, token.text.empty() ? found : "'" + token.text + "'"));
  }

  void expect(std::string_view text) {
    if (!accept(text)) unexpected(fmt::format("'{}'", text));
  }

  const Token& take(Kind kind, std::string_view wanted) {
    if (peek().kind != kind) unexpected(wanted);
    return tokens_[at_++];
  }

  // Returns whether there was a comma.
  bool comma_separated(std::string_view closer, const std::function<void()>& item) {
    bool comma = false;
    while (!is(closer)) {
      item();
      if (!accept(",")) break;
      comma = true;
    }
    expect(closer);
    return comma;
  }

  void bind(const Token& name, Operand value) {
    if (constant_named(name.text) || is_python_keyword(name.text) || name.text == "aten" || name.text == "operator") {
      reject(name, fmt::format("'{}' is reserved", name.text));
    }
    names_[name.text] = std::move(value);
  }

  void parameter() {
    const Token& name = take(Kind::Name, "a parameter");
    if (names_.contains(name.text)) reject(name, fmt::format("there are two parameters named '{}'", name.text));
    bind(name, {Register{graph_.register_count()}});
    graph_.parameters.push_back({name.text, accept(":") ? annotation() : Annotation{}});
  }

  Annotation annotation() {
    if (accept("int")) return {Annotation::Kind::Int};
    if (accept("float")) return {Annotation::Kind::Float};
    const std::optional<DType> dtype = dtype_named(peek().text);
    if (!dtype) unexpected("int, float, or a dtype with sizes such as float32[n, 3]");
    ++at_;
    Annotation result{Annotation::Kind::Tensor, *dtype};
    expect("[");
    if (accept("(")) expect(")");
    comma_separated("]", [&] {
      if (peek().kind == Kind::Name) return result.dims.push_back(tokens_[at_++].text);
      const Token& size = take(Kind::Number, "a size");
      const Literal value = number(size, false);
      if (!std::holds_alternative<int64_t>(value)) reject(size, "a size must be a whole number");
      result.dims.emplace_back(std::get<int64_t>(value));
    });
    return result;
  }

  // The token after the statement's first operand, brackets and all.
  size_t after_subscript() const {
    size_t ahead = 1;
    for (int depth = 0; (depth > 0 || is("[", ahead)) && peek(ahead).kind != Kind::End; ++ahead) {
      depth += static_cast<int>(is("[", ahead)) - static_cast<int>(is("]", ahead));
    }
    return ahead;
  }

  void statement() {
    const Token& operation = peek(after_subscript());
    const bool assigns = peek().kind == Kind::Name && operation.kind == Kind::Symbol;
    static const std::map<std::string, std::string> kUpdates = {
        {"+=", "operator.iadd"}, {"-=", "operator.isub"}, {"*=", "operator.imul"}, {"/=", "operator.itruediv"}};
    if (assigns && (is("=", 1) || is(",", 1))) {
      assignment();
    } else if (assigns && (operation.text == "=" || kUpdates.contains(operation.text))) {
      const Token& name = peek();
      Operand target = atom();
      const bool whole = !is("[");
      while (accept("[")) target = subscript(target, true);
      ++at_;
      const Operand result =
          call(operation.text == "=" ? "aten.copy_.default" : kUpdates.at(operation.text), {target, expression()});
      if (whole) bind(name, result);
    } else if (!accept("pass")) {
      expression();
    }
    take(Kind::Newline, "the end of the line");
  }

  void assignment() {
    std::vector<const Token*> targets;
    const bool unpacks = comma_separated("=", [&] { targets.push_back(&take(Kind::Name, "a name")); });
    const Operand value = expressions();
    if (!unpacks) return bind(*targets.front(), value);
    const auto* items = std::get_if<Operands>(&value.value);
    if (items && items->size() != targets.size())
      reject(*targets.front(), fmt::format("cannot unpack {} values", items->size()));
    for (int64_t i = 0; i < std::ssize(targets); ++i) {
      bind(*targets[i], items ? (*items)[i] : call("operator.getitem", {value, integer(i)}));
    }
  }

  Operand expressions() {
    Operands items = {expression()};
    if (!is(",")) return items.front();
    while (accept(",") && peek().kind != Kind::Newline) items.push_back(expression());
    return {std::move(items)};
  }

  Operand expression(int least_precedence = kComparison) {
    Operand left = unary();
    for (bool compared = false; peek().kind == Kind::Symbol;) {
      const auto* found = std::ranges::find(kOperators, peek().text, &BinaryOperator::symbol);
      if (found == kOperators.end() || found->precedence < least_precedence) break;
      if (compared) reject(peek(), "comparisons cannot be chained");
      compared = found->precedence == kComparison;
      ++at_;
      left = call(found->op, {left, expression(found->precedence + 1)});
    }
    return left;
  }

  Operand unary() {
    if (++depth_ > kDeepestNesting) reject(peek(), fmt::format("expressions nest more than {} deep", kDeepestNesting));
    Operand result;
    if (is("-") && (peek(1).kind == Kind::Number || is("inf", 1)) && !is("**", 2)) {
      result = {is("inf", 1) ? Literal(-HUGE_VAL) : number(peek(1), true)};
      at_ += 2;
    } else if (accept("-")) {
      result = call("operator.neg", {unary()});
    } else if (accept("~")) {
      result = call("aten.bitwise_not.default", {unary()});
    } else {
      result = postfix();
      if (accept("**")) result = call("operator.pow", {result, unary()});
    }
    --depth_;
    return result;
  }

  Operand postfix() {
    Operand value = atom();
    while (is("[") || is(".")) {
      if (accept("[")) {
        value = subscript(value, false);
        continue;
      }
      ++at_;
      const Token& name = take(Kind::Name, "a method");
      if (!is("(") && name.text != "shape" && name.text != "T")
        reject(name, fmt::format("there is no attribute '{}'", name.text));
      value = is("(") ? named_call(name, name.text, {value})
                      : call(name.text == "T" ? "aten.t.default" : "aten.sym_size.default", {value});
    }
    return value;
  }

  Operand atom() {
    const Token& token = peek();
    if (token.kind == Kind::Number) return {number(tokens_[at_++], false)};
    if (token.kind == Kind::String) return {Literal(tokens_[at_++].text)};
    if (accept("[") || accept("(")) {
      Operands items;
      const bool comma = comma_separated(token.text == "[" ? "]" : ")", [&] { items.push_back(expression()); });
      return token.text == "(" && items.size() == 1 && !comma ? items.front() : Operand{std::move(items)};
    }
    if (is_python_keyword(token.text)) reject(token, fmt::format("'{}' is not supported here", token.text));
    std::string name = take(Kind::Name, "an expression").text;
    if (const auto found = names_.find(name); found != names_.end() && !is("(")) return found->second;
    if (std::optional<Literal> constant = constant_named(name)) return {std::move(*constant)};
    while (accept(".")) name += "." + take(Kind::Name, "a name").text;
    if (!is("(")) reject(token, fmt::format("'{}' is not defined", token.text));
    return named_call(token, name, {});
  }

  static Literal number(const Token& token, bool negative) {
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

  Operand subscript(Operand value, bool is_target) {
    int64_t dim = 0;
    bool first = true;
    comma_separated("]", [&] {
      const bool alone = std::exchange(first, false) && !is_target;
      if (accept("None")) return void(value = call("aten.unsqueeze.default", {value, integer(dim++)}));
      const auto bound = [&] { return is(":") || is(",") || is("]") ? Operand{} : expression(); };
      const Operand start = bound();
      if (!accept(":")) {
        value = alone && is("]") ? call("operator.getitem", {value, start})
                                 : call("aten.select.int", {value, integer(dim), start});
        return;
      }
      Operands args = {value, integer(dim++), start, bound()};
      if (accept(":") && !is(",") && !is("]")) args.push_back(expression());
      value = call("aten.slice.Tensor", std::move(args));
    });
    return value;
  }

  Operand call(std::string_view op, Operands args) { return {graph_.add({std::string(op), std::move(args)})}; }

  Operand named_call(const Token& token, const std::string& name, Operands args) {
    Node node{name, std::move(args)};
    expect("(");
    comma_separated(")", [&] {
      if (peek().kind == Kind::Name && is("=", 1)) {
        at_ += 2;
        std::string key = tokens_[at_ - 2].text;
        node.kwargs.emplace_back(std::move(key), expression());
        return;
      }
      if (!node.kwargs.empty()) reject(peek(), "a positional argument follows a keyword argument");
      node.args.push_back(expression());
    });
    const Op* exact = find_op(name);
    const bool qualified = name.find('.') != std::string::npos;
    const std::vector<const Op*> overloads =
        exact ? std::vector{exact} : find_overloads(qualified ? name : "aten." + name);
    // An op named in full may be one of the host's.
    if (overloads.empty() && std::ranges::count(name, '.') == 2) return {graph_.add(std::move(node))};
    if (overloads.empty()) reject(token, fmt::format("there is no op named '{}'", name));
    return {graph_.add(choose_overload(token, std::move(node), overloads))};
  }

  // The first overload that fits. As in `x.view(2, 3)`, trailing ints may stand for a list.
  static Node choose_overload(const Token& token, Node node, const std::vector<const Op*>& overloads) {
    for (const bool strict : {true, false}) {
      for (const Op* op : overloads) {
        Node attempt{op->name, node.args, node.kwargs};
        if (!op->schema.mismatch(attempt, strict)) return attempt;
        const auto& formals = op->schema.formals;
        const auto list = std::ranges::find(formals, true, &Formal::is_list);
        const auto place = list - formals.begin();
        if (list == formals.end() || place >= std::ssize(node.args) ||
            (list + 1 != formals.end() && !list[1].keyword_only))
          continue;
        attempt.args.resize(place);
        attempt.args.push_back({Operands(node.args.begin() + place, node.args.end())});
        if (!op->schema.mismatch(attempt, strict)) return attempt;
      }
    }
    std::string message = fmt::format("the arguments fit no form of {}:", node.name);
    for (const Op* op : overloads)
      message += fmt::format("\n  {}: {}", op->signature, op->schema.mismatch(node, false).value());
    reject(token, message);
  }

  std::vector<Token> tokens_;
  size_t at_ = 0;
  int depth_ = 0;
  Graph graph_;
  std::map<std::string, Operand> names_;
};

}  // namespace

Graph parse(std::string_view source) {
  Graph graph = Parser(source).function();
  verify(graph);
  return graph;
}

}  // namespace tiercel
