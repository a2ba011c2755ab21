// Composite arithmetic, statistics and distances.
#include <cmath>
#include <numbers>

#include "ir/builder/refusals.h"
#include "ir/ops/composite/terms.h"
#include "ir/ops/elementwise.h"

namespace tiercel {
namespace {

Arg is_finite(Builder& b, const Arg& x) {
  if (!is_float(x.tensor().dtype)) return aten(b, "ones_like", {x, Literal(DType::Bool)});
  return aten(b, "lt.Scalar", {aten(b, "abs", {x}), real(HUGE_VAL)});
}

Arg is_close(Builder& b, const Args& a) {
  require_same_dtype(a.self(), a["other"].tensor());
  if (!b.holds((a["rtol"].number() >= 0) & (a["atol"].number() >= 0))) fail("rtol and atol cannot be negative");
  Arg close = aten(b, "eq.Tensor", {a.at(0), a["other"]});
  const auto either = [&](const Arg& x, const Arg& y) {
    close = aten(b, "bitwise_or.Tensor", {close, aten(b, "bitwise_and.Tensor", {x, y})});
  };
  if (a["equal_nan"].flag()) either(aten(b, "isnan", {a.at(0)}), aten(b, "isnan", {a["other"]}));
  const DType dtype = float_type(b, a.self().dtype);
  const Arg other = convert(b, a["other"].tensor(), dtype);
  const Arg error = aten(b, "abs", {minus(b, convert(b, a.self(), dtype), other)});
  const Arg allowed = plus(b, aten(b, "abs", {times(b, other, a["rtol"])}), a["atol"]);
  either(is_finite(b, error), aten(b, "le.Tensor", {error, allowed}));
  return close;
}

Arg differences(Builder& b, const Args& a) {
  const int dim = axis_of(a);
  if (a["n"].integer() < 0) fail("the order cannot be negative");
  if (a["n"].integer() == 0) return copy_of(b, a.self(), a.self().dtype);
  Arg::List parts = {a["prepend"], a.at(0), a["append"]};
  std::erase_if(parts, [](const Arg& part) { return part.is_none(); });
  TensorRef x = parts.size() == 1 ? a.self() : aten(b, "cat", {parts, whole(dim)}).tensor();
  checked_pieces(std::min(a["n"].integer(), x.sizes[dim].hint()));
  for (int64_t left = a["n"].integer(); left > 0 && x.sizes[dim] > 0; --left) {
    const Sym length = x.sizes[dim] - 1;
    x = aten(b, x.dtype == DType::Bool ? "logical_xor" : "sub.Tensor",
             {narrow(b, x, dim, 1, length), narrow(b, x, dim, 0, length)})
            .tensor();
  }
  return x;
}

Arg norm_of(Builder& b, const Arg& x, const Arg& order, const Arg& dims, bool keeps) {
  return aten(b, "linalg_vector_norm", {x, order, dims, flag(keeps)});
}

Arg cosine_similarity(Builder& b, const Args& a) {
  const DType dtype = result_type(b, {a["x1"], a["x2"]});
  const Sizes sizes = broadcast_sizes(a["x1"].tensor().sizes, a["x2"].tensor().sizes);
  const auto unit = [&](const Arg& given) {
    const Arg x = expand(b, convert(b, given.tensor(), dtype), sizes);
    return over(b, x, aten(b, "clamp_min", {norm_of(b, x, whole(2), Arg::List{a["dim"]}, true), a["eps"]}));
  };
  return aten(b, "sum.dim_IntList", {times(b, unit(a["x1"]), unit(a["x2"])), Arg::List{a["dim"]}});
}

Arg general_norm(Builder& b, const Args& a) {
  const size_t dims = a["dim"].is_none() ? a.self().rank() : a["dim"].syms().size();
  if (!a["ord"].is_none() && dims != 1) throw Unsupported("a matrix norm");
  return aten(b, "linalg_vector_norm",
              {a.at(0), a["ord"].is_none() ? whole(2) : a["ord"], a["dim"], a["keepdim"], a["dtype"]});
}

}  // namespace

void define_composite_math_ops(OpTable& table) {
  table.define_with_inplace("square(Tensor self)", [](Builder& b, const Args& a) {
    return aten(b, "pow.Tensor_Scalar", {a.at(0), whole(2)});
  });
  table.define("isfinite(Tensor self)", [](Builder& b, const Args& a) { return is_finite(b, a.at(0)); });
  table.define("isclose(Tensor self, Tensor other, float rtol=1e-05, float atol=1e-08, bool equal_nan=False)",
               is_close);
  for (const auto& [name, op] :
       std::initializer_list<std::pair<std::string_view, std::string_view>>{{"digamma", "digamma"},
                                                                            {"psi", "digamma"},
                                                                            {"erfc", "erfc"},
                                                                            {"erfinv", "erfinv"},
                                                                            {"exp2", "exp2"},
                                                                            {"expm1", "expm1"},
                                                                            {"gammaln", "lgamma"},
                                                                            {"i0", "i0"},
                                                                            {"log1p", "log1p"},
                                                                            {"sinc", "sinc"}}) {
    table.define(fmt::format("special_{}(Tensor self)", name),
                 [op = op](Builder& b, const Args& a) { return aten(b, op, a.all()); });
  }
  table.define("special_logit(Tensor self, float? eps=None)",
               [](Builder& b, const Args& a) { return aten(b, "logit", a.all()); });
  table.define("special_polygamma(int n, Tensor self)",
               [](Builder& b, const Args& a) { return aten(b, "polygamma", a.all()); });
  table.define("special_ndtr(Tensor self)", [](Builder& b, const Args& a) {
    return times(b, plus(b, aten(b, "erf", {times(b, a.at(0), real(1 / std::numbers::sqrt2))}), whole(1)), real(0.5));
  });
  table.define("diff(Tensor self, int n=1, int dim=-1, Tensor? prepend=None, Tensor? append=None)", differences);
  table.define("outer(Tensor self, Tensor vec2)", [](Builder& b, const Args& a) {
    if (a.self().rank() != 1 || a["vec2"].tensor().rank() != 1) fail("expected two vectors");
    return times(b, unsqueeze(b, a.self(), 1), a["vec2"]);
  });
  for (const std::string name : {"std", "var", "std_mean", "var_mean"}) {
    const auto body = [name](Builder& b, const Args& a) {
      return aten(b, name + ".correction", {a.at(0), a["dim"], whole(a["unbiased"].sym()), flag(a["keepdim"].flag())});
    };
    table.define(name + "(Tensor self, bool unbiased=True)", body);
    table.define(name + ".dim(Tensor self, int[1]? dim, bool unbiased=True, bool keepdim=False)", body);
  }
  table.define("cosine_similarity(Tensor x1, Tensor x2, int dim=1, float eps=1e-08)", cosine_similarity);
  table.define("pairwise_distance(Tensor x1, Tensor x2, float p=2.0, float eps=1e-06, bool keepdim=False)",
               [](Builder& b, const Args& a) {
                 return norm_of(b, plus(b, minus(b, a["x1"], a["x2"]), a["eps"]), a["p"], wholes({-1}),
                                a["keepdim"].flag());
               });
  table.define(
      "linalg_norm(Tensor self, Scalar? ord=None, int[1]? dim=None, bool keepdim=False, *, ScalarType? dtype=None)",
      general_norm);
}

}  // namespace tiercel
