// The ops that optimizers apply to lists of tensors. Each is a plain op, once for every place in its lists.
#include "ir/ops/families.h"

namespace tiercel {
namespace {

using Prepare = std::function<void(Arg::List& args)>;

OpBody for_each(const std::string& op, bool is_inplace, const Prepare& prepare = {}) {
  return [=](Builder& b, const Args& a) -> Arg {
    const size_t count = a.at(a.at(0).is_list() ? 0 : 1).list().size();
    for (const Arg& arg : a.all()) {
      if (arg.is_list() && (arg.list().size() != count || count == 0))
        fail("the lists must have one length, of at least 1, but got {} and {}", count, arg.list().size());
      if (arg.is_tensor() && arg.tensor().rank() != 0) fail("expected a 0-d tensor, but got {}", arg.describe());
    }
    Arg::List results;
    for (size_t place = 0; place < count; ++place) {
      Arg::List args;
      for (const Arg& arg : a.all()) args.push_back(arg.is_list() ? arg.list()[place] : arg);
      if (prepare) prepare(args);
      results.push_back(invoke(b, op, std::move(args)));
    }
    return is_inplace ? Arg() : Arg(std::move(results));
  };
}

// `plain` is the op for one place, with its overload.
void define_both(OpTable& table, std::string_view name, std::string_view overload, std::string_view arguments,
                 std::string plain) {
  table.define(fmt::format("_foreach_{}{}(Tensor[] self{})", name, overload, arguments),
               for_each("aten." + plain, false));
  plain = plain == "pow.Tensor_Scalar"   ? "pow_.Scalar"
          : plain == "pow.Tensor_Tensor" ? "pow_.Tensor"
                                         : plain.insert(plain.find('.'), "_");
  table.define(fmt::format("_foreach_{}_{}(Tensor(a!)[] self{})", name, overload, arguments),
               for_each("aten." + plain, true));
}

void define_binary(OpTable& table, std::string_view name, const std::string& by_number, const std::string& by_tensor,
                   const std::string& options = "") {
  define_both(table, name, ".Scalar", ", Scalar scalar", by_number);
  define_both(table, name, ".ScalarList", ", Scalar[] scalars", by_number);
  define_both(table, name, ".List", ", Tensor[] other" + options, by_tensor);
}

// The factors come in one tensor.
OpBody with_factors(const std::string& op, bool is_inplace) {
  return [=](Builder& b, const Args& a) -> Arg {
    const Arg factors = invoke(b, "aten.unbind.int", {a["scalars"]});
    const Arg scaled = invoke(b, "aten._foreach_mul.List", {a["tensor1"], factors});
    return invoke(b, fmt::format("aten._foreach_{}{}.Scalar", op, is_inplace ? "_" : ""),
                  {a.at(0), scaled, a["tensor2"]});
  };
}

}  // namespace

void define_foreach_ops(OpTable& table) {
  for (const std::string name : {"abs", "exp", "log", "neg", "reciprocal", "rsqrt", "sigmoid", "sign", "sqrt", "tanh"})
    define_both(table, name, "", "", name + ".default");
  for (const std::string name : {"add", "sub", "mul", "div"}) {
    const std::string options = name == "add" || name == "sub" ? ", *, Scalar alpha=1" : "";
    define_binary(table, name, name + ".Scalar", name + ".Tensor", options);
    if (name != "sub") define_both(table, name, ".Tensor", ", Tensor other" + options, name + ".Tensor");
  }
  for (const char* name : {"maximum", "clamp_min"}) define_binary(table, name, "clamp_min.default", "clamp_min.Tensor");
  for (const char* name : {"minimum", "clamp_max"}) define_binary(table, name, "clamp_max.default", "clamp_max.Tensor");
  for (const std::string name : {"addcmul", "addcdiv"}) {
    const std::string factors = ", Tensor[] tensor1, Tensor[] tensor2, ";
    define_both(table, name, ".Scalar", factors + "Scalar value=1", name + ".default");
    define_both(table, name, ".ScalarList", factors + "Scalar[] scalars", name + ".default");
    table.define(fmt::format("_foreach_{}.Tensor(Tensor[] self{}Tensor scalars)", name, factors),
                 with_factors(name, false));
    table.define(fmt::format("_foreach_{}_.Tensor(Tensor(a!)[] self{}Tensor scalars)", name, factors),
                 with_factors(name, true));
  }
  define_both(table, "lerp", ".Scalar", ", Tensor[] tensors1, Scalar weight", "lerp.Scalar");
  define_both(table, "lerp", ".ScalarList", ", Tensor[] tensors1, Scalar[] weight", "lerp.Scalar");
  define_both(table, "lerp", ".List", ", Tensor[] tensors1, Tensor[] weights", "lerp.Tensor");
  define_both(table, "pow", ".Scalar", ", Scalar exponent", "pow.Tensor_Scalar");
  define_both(table, "pow", ".ScalarList", ", Scalar[] exponent", "pow.Tensor_Scalar");
  define_both(table, "pow", ".List", ", Tensor[] exponent", "pow.Tensor_Tensor");
  table.define("_foreach_pow.ScalarAndTensor(Scalar self, Tensor[] exponent)", for_each("aten.pow.Scalar", false));
  table.define("_foreach_zero_(Tensor(a!)[] self)", for_each("aten.zero_.default", true));
  table.define("_foreach_copy_(Tensor(a!)[] self, Tensor[] src, bool non_blocking=False)",
               for_each("aten.copy_.default", true));
  table.define("_foreach_norm.Scalar(Tensor[] self, Scalar ord=2, ScalarType? dtype=None)",
               for_each("aten.linalg_vector_norm.default", false,
                        [](Arg::List& args) { args.insert(args.begin() + 2, {Arg(), Arg(Literal(false))}); }));
}

}  // namespace tiercel
