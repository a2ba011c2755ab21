#include "ir/graph/schema.h"

#include <algorithm>

#include "ir/support/error.h"

namespace tiercel {
namespace {

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

std::vector<std::string_view> split_outside_brackets(std::string_view text) {
  std::vector<std::string_view> parts;
  int depth = 0;
  size_t start = 0;
  for (size_t i = 0; i <= text.size(); ++i) {
    const char c = i < text.size() ? text[i] : ',';
    depth += static_cast<int>(c == '[' || c == '(') - static_cast<int>(c == ']' || c == ')');
    if (c != ',' || depth > 0) continue;
    if (i > start) parts.push_back(trimmed(text.substr(start, i - start)));
    start = i + 1;
  }
  return parts;
}

Operand parse_default(std::string_view text) {
  const std::string word(text);
  if (text.starts_with('[')) {
    std::vector<Operand> items;
    for (const std::string_view item : split_outside_brackets(text.substr(1, text.size() - 2))) {
      items.push_back(parse_default(item));
    }
    return {std::move(items)};
  }
  if (text == "None") return {Literal(None{})};
  if (text == "True" || text == "False") return {Literal(text == "True")};
  if (text.starts_with('\'')) return {Literal(word.substr(1, word.size() - 2))};
  if (is_keyword(text)) return {Literal(Keyword{word})};
  if (const std::optional<DType> dtype = dtype_named(text)) return {Literal(*dtype)};
  if (text.find_first_of(".e") != std::string_view::npos) return {Literal(std::stod(word))};
  return {Literal(static_cast<int64_t>(std::stoll(word)))};
}

Formal parse_formal(std::string_view text, bool keyword_only) {
  const size_t equals = std::min(text.find('='), text.size());
  const size_t space = text.rfind(' ', equals);
  const std::string_view type = text.substr(0, space);
  Formal formal{.name = std::string(text.substr(space + 1, equals - space - 1)),
                .type = std::string(type.substr(0, type.find_first_of("(?["))),
                .is_list = type.find('[') != std::string_view::npos,
                .optional = type.find('?') != std::string_view::npos,
                .keyword_only = keyword_only,
                .written = type.find('!') != std::string_view::npos};
  if (equals < text.size()) formal.default_value = parse_default(text.substr(equals + 1));
  return formal;
}

bool literal_fits(const Literal& literal, const Formal& formal, bool strict) {
  const std::string& type = formal.type;
  if (type == "Any" || std::holds_alternative<Opaque>(literal)) return true;
  if (std::holds_alternative<None>(literal)) return formal.optional;
  if (std::holds_alternative<DType>(literal)) return type == "ScalarType";
  if (std::holds_alternative<Keyword>(literal)) return type == "MemoryFormat" || type == "Layout" || type == "Device";
  if (std::holds_alternative<std::string>(literal)) return type == "str" || type == "Device";
  // Only the host can say what is wrong with one in another place.
  if (std::holds_alternative<ComplexNumber>(literal)) return type == "Scalar" || !strict;
  if (type == "Scalar" || type == "float" || (type == "Tensor" && !strict)) return true;
  if (std::holds_alternative<double>(literal)) return false;
  const bool is_bool = std::holds_alternative<bool>(literal);
  if (type == "bool") return is_bool || !strict;
  return (type == "int" || type == "SymInt") && (!is_bool || !strict);
}

bool fits(const Operand& operand, const Formal& formal, bool strict) {
  if (const auto* literal = std::get_if<Literal>(&operand.value)) return literal_fits(*literal, formal, strict);
  const auto* items = std::get_if<std::vector<Operand>>(&operand.value);
  if (!items || formal.type == "Any") return true;
  return formal.is_list && std::ranges::all_of(*items, [&](const Operand& item) { return fits(item, formal, strict); });
}

const Operand* supplied(const Node& node, const Formal& formal, size_t position) {
  if (position < node.args.size()) return &node.args[position];
  const auto found = std::ranges::find(node.kwargs, formal.name, &std::pair<std::string, Operand>::first);
  if (found != node.kwargs.end()) return &found->second;
  return formal.default_value ? &*formal.default_value : nullptr;
}

}  // namespace

Schema Schema::parse(std::string_view text) {
  const size_t open = text.find('(');
  Schema schema{.name = std::string(text.substr(0, open))};
  bool keyword_only = false;
  for (const std::string_view part : split_outside_brackets(text.substr(open + 1, text.size() - open - 2))) {
    if (part == "*") {
      keyword_only = true;
    } else {
      schema.formals.push_back(parse_formal(part, keyword_only));
    }
  }
  return schema;
}

std::optional<std::string> Schema::mismatch(const Node& node, bool strict) const {
  const auto positional = std::ranges::count(formals, false, &Formal::keyword_only);
  if (std::ssize(node.args) > positional) {
    return fmt::format("takes at most {} positional arguments, but got {}", positional, node.args.size());
  }
  for (const auto& [key, operand] : node.kwargs) {
    const auto found = std::ranges::find(formals, key, &Formal::name);
    if (found == formals.end()) return fmt::format("has no argument named '{}'", key);
    if (supplied(node, *found, found - formals.begin()) != &operand) return fmt::format("got '{}' twice", key);
  }
  for (size_t i = 0; i < formals.size(); ++i) {
    const Formal& formal = formals[i];
    const Operand* operand = supplied(node, formal, i);
    if (!operand) return fmt::format("argument '{}' is missing", formal.name);
    if (!fits(*operand, formal, strict)) {
      return fmt::format("argument '{}' must be {}{}", formal.name, formal.is_list ? "a list of " : "", formal.type);
    }
  }
  return std::nullopt;
}

std::vector<const Operand*> Schema::bind(const Node& node) const {
  std::vector<const Operand*> operands;
  operands.reserve(formals.size());
  for (const Formal& formal : formals) operands.push_back(supplied(node, formal, operands.size()));
  return operands;
}

}  // namespace tiercel
