#include "ir/exported/signature.h"

#include "ir/scalar/sym.h"
#include "ir/text/expressions.h"

namespace tiercel::exported {
namespace {

// Reads SymPy's `srepr` of a size. Nothing, unless it is linear in one symbol.
class SizeParser {
 public:
  struct Linear {
    int64_t offset = 0, scale = 0;
    std::string symbol;
  };

  explicit SizeParser(std::string_view text) : in_(text) {}

  std::optional<Linear> expression() {
    const Cursor::Nested nested(in_);
    const std::string function = in_.next().text;
    if (!in_.accept("(")) return std::nullopt;
    if (function == "Integer" || function == "Symbol") return leaf();
    if (function != "Add" && function != "Mul") return std::nullopt;
    std::optional<Linear> total = expression();
    while (total && in_.accept(",")) {
      const std::optional<Linear> next = expression();
      if (!next || (!total->symbol.empty() && !next->symbol.empty())) return std::nullopt;
      const Linear x = *total, y = *next;
      total = function == "Add"
                  ? Linear{x.offset + y.offset, x.scale + y.scale, x.symbol + y.symbol}
                  : Linear{x.offset * y.offset, x.scale * y.offset + y.scale * x.offset, x.symbol + y.symbol};
      if (!is_modest(total->offset) || !is_modest(total->scale)) return std::nullopt;
    }
    return in_.accept(")") ? total : std::nullopt;
  }

 private:
  static bool is_modest(int64_t value) { return value > INT32_MIN && value < INT32_MAX; }

  std::optional<Linear> leaf() {
    const bool is_negative = in_.accept("-");
    const Token& token = in_.next();
    while (in_.peek().kind != Token::Kind::End && !in_.accept(")")) in_.next();
    if (token.kind == Token::Kind::String) return Linear{0, 1, token.text};
    const Literal number = number_of(token, is_negative);
    const auto* value = std::get_if<int64_t>(&number);
    return value && is_modest(*value) ? std::optional(Linear{*value}) : std::nullopt;
  }

  Cursor in_;
};

class SignatureReader {
 public:
  SignatureReader(const Json& model, Program& program)
      : model_(model), module_(model.at("graph_module")), program_(program) {}

  void read(const std::vector<const Json*>& inputs, const std::vector<const Json*>& outputs) {
    const Json& signature = module_.at("module_call_graph").at(0).at("signature");
    const Json in_spec = parse_json(text_of(signature.at("in_spec")));
    const Json& given = in_spec.at(1).at("children_spec");
    const Json& names = optional_field(signature, "forward_arg_names");
    Tree& arguments = program_.arguments = {Tree::Kind::Dict};
    program_.positional = given.at(0).at("children_spec").size();
    for (size_t place = 0; place < program_.positional; ++place)
      arguments.keys.emplace_back(place < names.size() ? text_of(names.at(place)) : fmt::format("arg{}", place));
    for (Literal& key : keys_of(given.at(1))) arguments.keys.push_back(std::move(key));

    Leaves leaves{inputs, program_.inputs, true};
    for (const Json& group : given) {
      for (const Json& child : group.at("children_spec"))
        arguments.children.push_back(tree_of(child, arguments.label(arguments.children.size()), leaves, 0));
    }
    Leaves results{outputs, program_.outputs, false};
    program_.result = tree_of(parse_json(text_of(signature.at("out_spec"))).at(1), "", results, 0);
    if (!leaves.values.empty() || !results.values.empty() || arguments.keys.size() != arguments.children.size())
      reject();
  }

 private:
  struct Leaves {
    std::span<const Json* const> values;  // those still to come
    std::vector<Port>& ports;
    bool are_inputs;
  };

  [[noreturn]] static void reject() { fail("the program is damaged: its signature does not match its graph"); }

  // Dicts and the classes that act like them list their keys. A dataclass lists its fields first of two lists.
  std::vector<Literal> keys_of(const Json& spec) const {
    const Json& context = spec.at("context");
    const Json listed = context.is_string() ? parse_json(text_of(context), false) : Json();
    const Json* keys = context.contains("dict_context") ? &context.at("dict_context") : &listed;
    if (const Json& fields = optional_field(module_, "treespec_namedtuple_fields");
        context.is_string() && fields.contains(text_of(context)))
      keys = &fields.at(text_of(context)).at("field_names");
    if (keys->is_array() && !keys->empty() && keys->front().is_array()) keys = &keys->front();
    std::vector<Literal> literals;
    for (size_t i = 0; keys->is_array() && i < keys->size(); ++i) {
      const Json& key = keys->at(i);
      if (key.is_string()) literals.emplace_back(text_of(key));
      if (key.is_number_integer()) literals.emplace_back(key.get<int64_t>());
      if (key.is_number_float()) literals.emplace_back(key.get<double>());
      if (key.is_boolean()) literals.emplace_back(key.get<bool>());
      if (key.is_null()) literals.emplace_back();
    }
    return literals.size() == spec.at("children_spec").size() ? literals : std::vector<Literal>();
  }

  Tree tree_of(const Json& spec, const std::string& path, Leaves& leaves, int depth) {
    if (depth > limits::kDeepestSignature)
      fail("its inputs or outputs nest more than {} deep", limits::kDeepestSignature);
    if (spec.at("type").is_null()) return leaf(path.empty() ? "0" : path, leaves);
    Tree tree{.kind = Tree::Kind::Tuple, .type = text_of(spec.at("type")), .keys = keys_of(spec)};
    if (tree.type.ends_with("list")) tree.kind = Tree::Kind::List;
    if (tree.type == "builtins.dict" || (!tree.keys.empty() && tree.type != "collections.namedtuple"))
      tree.kind = Tree::Kind::Dict;
    for (const Json& child : spec.at("children_spec")) {
      const std::string label = tree.label(tree.children.size());
      tree.children.push_back(tree_of(child, path.empty() ? label : path + "." + label, leaves, depth + 1));
    }
    if (tree.kind == Tree::Kind::Dict && tree.keys.size() != tree.children.size())
      fail("the keys of {} are not numbers or strings", path);
    return tree;
  }

  Tree leaf(const std::string& path, Leaves& leaves) {
    if (leaves.values.empty()) reject();
    const Choice argument(*leaves.values.front());
    leaves.values = leaves.values.subspan(1);
    const std::string* name = name_in(argument);
    if (!name) return {Tree::Kind::Constant, literal_of(argument)};
    const Json& graph = module_.at("graph");
    Port& port = leaves.ports.emplace_back(
        Port{path, Port::Kind::Number, argument.kind == "as_sym_bool" ? DType::Bool : DType::Float64});
    if (argument.kind == "as_sym_int") {
      port.dtype = DType::Int64;
      if (leaves.are_inputs) port.extents = {extent_of(graph.at("sym_int_values").at(*name))};
    } else if (argument.kind == "as_tensor") {
      const Json& meta = graph.at("tensor_values").at(*name);
      port.kind = lack_in_tensor(meta).empty() ? Port::Kind::Tensor : Port::Kind::Any;
      if (port.kind == Port::Kind::Any) return {};
      port.dtype = dtype_of(meta.at("dtype"));
      if (meta.at("sizes").size() > limits::kMostDimensions)
        fail("{} has more than {} dimensions", path, limits::kMostDimensions);
      for (const Json& size : meta.at("sizes")) port.extents.push_back(extent_of(size));
    }
    return {};
  }

  Extent extent_of(const Json& size) {
    if (size.contains("as_int")) return {integer_in(size.at("as_int"))};
    const std::string& text = text_of(size.at("as_expr").at("expr_str"));
    // Any other expression is a free size of its own. The program's guards relate it to the rest.
    auto [offset, scale, symbol] = SizeParser(text).expression().value_or(SizeParser::Linear{0, 1, text});
    if (symbol.empty()) return {offset};
    if (scale <= 0) offset = 0, scale = 1, symbol = text;
    const auto [place, is_new] = places_.try_emplace(symbol, static_cast<int>(places_.size()));
    if (is_new) {
      const Json& hint = optional_field(size.at("as_expr"), "hint");
      FreeSize& free =
          program_.free_sizes.emplace_back(free_size(symbol == text ? fmt::format("e{}", place->second) : symbol));
      free.example = hint.contains("as_int") ? ((Sym(integer_in(hint.at("as_int"))) - offset) / scale).constant_term()
                                             : std::max<int64_t>(free.least, 2);
    }
    return {offset, scale, place->second};
  }

  FreeSize free_size(const std::string& name) const {
    FreeSize free{name, INT64_MIN};
    const Json& range = optional_field(model_.at("range_constraints"), name.c_str());
    // Tracing assumes that every size is at least 2, and PyTorch then lets 0 and 1 pass.
    if (const Json& least = optional_field(range, "min_val"); least.is_number() && least > 2)
      free.least = integer_in(least);
    if (const Json& most = optional_field(range, "max_val"); most.is_number() && most < INT32_MAX)
      free.most = integer_in(most);
    return free;
  }

  const Json &model_, &module_;
  Program& program_;
  std::map<std::string, int> places_;  // among the free sizes
};

}  // namespace

void read_signature(const Json& model, const std::vector<const Json*>& inputs, const std::vector<const Json*>& outputs,
                    Program& program) {
  SignatureReader(model, program).read(inputs, outputs);
}

}  // namespace tiercel::exported
