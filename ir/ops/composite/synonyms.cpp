// Other names for ops, and ops that have nothing to do for a dense tensor.
#include "ir/ops/composite/terms.h"

namespace tiercel {
namespace {

// Each overload of `op`, and of its in-place form.
void define_synonym(OpTable& table, const std::string& synonym, const std::string& op) {
  std::vector<const Op*> overloads;
  for (const Op& each : table.ops()) {
    if (each.name.starts_with("aten." + op + ".") || each.name.starts_with("aten." + op + "_."))
      overloads.push_back(&each);
  }
  for (const Op* overload : overloads) {
    table.define(synonym + overload->signature.substr(op.size()), overload->body);
    const std::string_view name = std::string_view(table.ops().back().name).substr(std::string_view("aten.").size());
    table.define_complex({name}, [&](const Op&) { return overload->complex_body; });
  }
}

Arg assert_metadata(Builder& /*b*/, const Args& a) {
  const TensorRef& x = a.self();
  if (const DType dtype = a["dtype"].dtype_or(x.dtype); dtype != x.dtype)
    fail("expected {}, but got {}", name_of(dtype), a.at(0).describe());
  if (!a["size"].is_none()) require_sizes("the tensor", x, a["size"].syms());
  return {};
}

Arg constrain_range(Builder& /*b*/, const Args& a) {
  if (!a.at(0).is_int()) return {};
  const Sym value = a.at(0).sym();
  if ((!a["min"].is_none() && value < a["min"].sym()) || (!a["max"].is_none() && value > a["max"].sym()))
    fail("{} is outside the range that the program assumes", value.hint());
  return {};
}

}  // namespace

void define_synonym_ops(OpTable& table) {
  for (const auto& [synonym, op] : std::initializer_list<std::pair<std::string, std::string>>{
           {"absolute", "abs"},  {"arccos", "acos"},  {"arccosh", "acosh"},    {"arcsin", "asin"},
           {"arcsinh", "asinh"}, {"arctan", "atan"},  {"arctan2", "atan2"},    {"arctanh", "atanh"},
           {"clip", "clamp"},    {"concat", "cat"},   {"concatenate", "cat"},  {"divide", "div"},
           {"fix", "trunc"},     {"greater", "gt"},   {"greater_equal", "ge"}, {"less", "lt"},
           {"less_equal", "le"}, {"multiply", "mul"}, {"negative", "neg"},     {"not_equal", "ne"},
           {"subtract", "sub"}}) {
    define_synonym(table, synonym, op);
  }
  const auto same_arguments = [&](std::string_view signature, std::string_view op) {
    table.define(signature, [op](Builder& b, const Args& a) { return aten(b, op, a.all()); });
    table.admit_complex({signature.substr(0, signature.find('('))});
  };
  same_arguments("max.other(Tensor self, Tensor other)", "maximum");
  same_arguments("min.other(Tensor self, Tensor other)", "minimum");
  same_arguments("true_divide.Tensor(Tensor self, Tensor other)", "div.Tensor");
  same_arguments("true_divide.Scalar(Tensor self, Scalar other)", "div.Scalar");
  same_arguments("swapaxes(Tensor(a) self, int axis0, int axis1)", "transpose.int");
  same_arguments("swapdims(Tensor(a) self, int dim0, int dim1)", "transpose.int");
  same_arguments("broadcast_to(Tensor(a) self, SymInt[] size)", "expand");
  same_arguments("split.sizes(Tensor(a) self, SymInt[] split_size, int dim=0)", "split_with_sizes");
  same_arguments("special_erf(Tensor self)", "erf");
  same_arguments("special_expit(Tensor self)", "sigmoid");
  same_arguments("unsafe_chunk(Tensor self, int chunks, int dim=0)", "chunk");
  same_arguments("argwhere(Tensor self)", "nonzero");
  table.define("resolve_neg(Tensor(a) self)", [](Builder&, const Args& a) { return a.at(0); });
  table.define("positive(Tensor(a) self)", [](Builder&, const Args& a) {
    if (a.self().dtype == DType::Bool) fail("it is not defined for bool");
    return a.at(0);
  });

  table.define(
      "_assert_tensor_metadata(Tensor a, SymInt[]? size=None, SymInt[]? stride=None, ScalarType? dtype=None, *, "
      "Device? device=None, Layout? layout=None)",
      assert_metadata);
  table.admit_complex({"resolve_neg", "positive", "_assert_tensor_metadata"});
  for (const std::string_view name : {"sym_constrain_range", "sym_constrain_range_for_size"})
    table.define(fmt::format("{}(Scalar size, *, int? min=None, int? max=None)", name), constrain_range);
}

}  // namespace tiercel
