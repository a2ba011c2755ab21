#include "ir/text/calls.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "ir/ops/op.h"
#include "ir/text/cursor.h"

namespace tiercel {
namespace {

using Operands = std::vector<Operand>;

// Python's own function or method of this name, which comes before ATen's.
const Op* python_op(const std::string& name, bool is_method) {
  return find_op(name.find('.') != std::string::npos && !name.starts_with("aten.")
                     ? name
                     : (is_method ? "method." : "builtins.") + name);
}

// The first overload that fits. As in `x.view(2, 3)`, trailing ints may stand for a list.
Node choose_overload(const Token& token, const Node& node, const std::vector<const Op*>& overloads) {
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

// Methods and functions that PyTorch's Python layer adds to ATen's.
void translate_alias(Node& call) {
  static const std::map<std::string, DType> kConversions = {
      {"bool", DType::Bool},         {"byte", DType::UInt8},    {"short", DType::Int16},
      {"int", DType::Int32},         {"long", DType::Int64},    {"half", DType::Float16},
      {"bfloat16", DType::BFloat16}, {"float", DType::Float32}, {"double", DType::Float64}};
  if (const auto found = kConversions.find(call.name); found != kConversions.end()) {
    call.name = "to";
    call.args.push_back({Literal(found->second)});
  }
  if (call.name == "size" || call.name == "stride" || call.name == "numel") call.name = "sym_" + call.name;
}

}  // namespace

std::optional<Literal> constant_named(const std::string& name) {
  if (name == "None") return None{};
  if (name == "True" || name == "False") return name == "True";
  if (name == "inf") return HUGE_VAL;
  if (name == "nan") return std::nan("");
  if (is_keyword(name)) return Keyword{name};
  // A file may have a variable called complex64, so the complex dtypes need `torch.` before them.
  if (const std::optional<DType> dtype = dtype_named(name); dtype && !is_complex(*dtype)) return *dtype;
  return std::nullopt;
}

bool is_python_keyword(std::string_view name) {
  constexpr auto kWords = std::to_array<std::string_view>(
      {"and",    "assert", "break", "class",  "continue", "def",   "del",  "elif",   "else",
       "global", "for",    "from",  "if",     "import",   "in",    "is",   "lambda", "not",
       "or",     "pass",   "raise", "return", "try",      "while", "with", "yield"});
  return std::ranges::find(kWords, name) != kWords.end();
}

bool is_reserved(const std::string& name) {
  return constant_named(name) || is_python_keyword(name) || name == "aten" || name == "operator" ||
         name == "builtins" || name == "torch";
}

bool names_an_op(const std::string& name) {
  Node call{name};
  translate_alias(call);
  return python_op(name, false) || !find_overloads("aten." + call.name).empty();
}

bool takes_lists_as_tuples(const std::string& name, bool is_method) { return python_op(name, is_method) == nullptr; }

Node resolve_call(const Token& token, Node call, bool is_method) {
  const bool is_qualified = call.name.find('.') != std::string::npos;
  const bool is_extreme = call.name == "min" || call.name == "max";
  if (const Op* op = python_op(call.name, is_method);
      op && !(is_extreme && (call.args.size() != 2 || !call.kwargs.empty()))) {
    // Its last argument holds any number of them.
    if (const std::vector<Formal>& formals = op->schema.formals;
        !is_qualified && formals.back().name == "arguments" && call.args.size() + 1 >= formals.size()) {
      const Operands rest(call.args.begin() + (std::ssize(formals) - 1), call.args.end());
      call.args.resize(formals.size() - 1);
      call.args.push_back({rest});
    }
    return choose_overload(token, call, {op});
  }
  if (call.name.starts_with("torch.")) call.name.erase(0, call.name.rfind('.') + 1);
  translate_alias(call);
  const Op* exact = find_op(call.name);
  const std::vector<const Op*> overloads =
      exact ? std::vector{exact}
            : find_overloads(call.name.find('.') != std::string::npos ? call.name : "aten." + call.name);
  // An op named in full may be one of the host's.
  if (overloads.empty() && std::ranges::count(call.name, '.') == 2) return call;
  if (overloads.empty()) reject(token, fmt::format("there is no op named '{}'", call.name));
  return choose_overload(token, call, overloads);
}

}  // namespace tiercel
