// The public forms of the ops on small matrices and on pairs of rows, and products that are made of others.
#include <cmath>

#include "ir/ops/composite/terms.h"

namespace tiercel {
namespace {

// The first result of an op whose last says which matrices failed.
OpBody unless_failed(std::string_view name) {
  return [name](Builder& b, const Args& a) {
    const Arg results = aten(b, name, a.all());
    aten(b, "_linalg_check_errors", {results.list().back(), Literal(std::string(name)), flag(false)});
    return results.list().front();
  };
}

Arg sign_and_logarithm(Builder& b, const Args& a) {
  const Arg results = aten(b, "_linalg_slogdet", a.all());
  return Arg::List{results.list()[0], results.list()[1]};
}

Arg logarithm_of_determinant(Builder& b, const Args& a) {
  const Arg parts = sign_and_logarithm(b, a);
  return aten(b, "masked_fill.Scalar",
              {parts.list()[1], aten(b, "eq.Scalar", {parts.list()[0], whole(-1)}), real(NAN)});
}

// With no dimension it takes the first of size 3.
Arg cross(Builder& b, const Args& a) {
  for (int dim = 0; dim < a.self().rank() && a["dim"].is_none(); ++dim) {
    if (a.self().sizes[dim] == 3) return aten(b, "linalg_cross", {a.at(0), a["other"], whole(dim)});
  }
  if (a["dim"].is_none()) fail("no dimension of sizes {} is 3", describe(a.self().sizes));
  return aten(b, "linalg_cross", a.all());
}

Arg bilinear(Builder& b, const Args& a) {
  const TensorRef &x = a.self(), &y = a["input2"].tensor(), &weight = a["weight"].tensor();
  if (x.rank() == 0 || x.rank() != y.rank() || weight.rank() != 3)
    fail("expected two inputs of one rank, and a weight of 3 dimensions");
  const Sizes batch = without(x.sizes, x.rank() - 1);
  require_sizes("the first input", x, concatenated(batch, {weight.sizes[1]}));
  require_sizes("the second input", y, concatenated(batch, {weight.sizes[2]}));
  if (!a["bias"].is_none()) require_sizes("the bias", a["bias"].tensor(), {weight.sizes[0]});
  const auto rows = [&](const TensorRef& t) { return reshape(b, t, {product(batch), t.sizes.back()}); };
  const Arg flat =
      aten(b, "_trilinear", {rows(x), weight, rows(y), wholes({1, 3}), wholes({0}), wholes({1, 2}), wholes({2, 3})});
  const TensorRef result = reshape(b, flat.tensor(), concatenated(batch, {weight.sizes[0]}));
  return a["bias"].is_none() ? result : plus(b, result, a["bias"]);
}

Arg inner(Builder& b, const Args& a) {
  if (a.self().rank() == 0 || a["other"].tensor().rank() == 0) return times(b, a.at(0), a["other"]);
  if (a.self().sizes.back() != a["other"].tensor().sizes.back())
    fail("{} and {} differ in their last size", a.at(0).describe(), a["other"].describe());
  return aten(b, "tensordot", {a.at(0), a["other"], wholes({-1}), wholes({-1})});
}

Arg kronecker(Builder& b, const Args& a) {
  const TensorRef &x = a.self(), &y = a["other"].tensor();
  Sizes outer, inner, joined;
  for (int back = std::max(x.rank(), y.rank()); back > 0; --back) {
    const auto size = [&](const TensorRef& t) { return back > t.rank() ? Sym(1) : t.sizes[t.rank() - back]; };
    outer = concatenated(outer, {size(x), 1}), inner = concatenated(inner, {1, size(y)});
    joined.push_back(size(x) * size(y));
  }
  return reshape(b, times(b, reshape(b, x, outer), reshape(b, y, inner)).tensor(), joined);
}

}  // namespace

void define_composite_linear_algebra_ops(OpTable& table) {
  for (const std::string_view signature : {"linalg_inv(Tensor A)", "inverse(Tensor self)"})
    table.define(signature, unless_failed("linalg_inv_ex"));
  for (const std::string_view signature : {"linalg_det(Tensor A)", "det(Tensor self)"})
    table.define(signature, [](Builder& b, const Args& a) { return aten(b, "_linalg_det", a.all()).list().front(); });
  for (const std::string_view signature : {"linalg_slogdet(Tensor A)", "slogdet(Tensor self)"})
    table.define(signature, sign_and_logarithm);
  table.define("logdet(Tensor self)", logarithm_of_determinant);
  table.define("linalg_solve(Tensor A, Tensor B, *, bool left=True)", unless_failed("_linalg_solve_ex"));
  table.define("linalg_cholesky(Tensor self, *, bool upper=False)", unless_failed("linalg_cholesky_ex"));
  table.define("cross(Tensor self, Tensor other, int? dim=None)", cross);
  table.define("inner(Tensor self, Tensor other)", inner);
  table.define("kron(Tensor self, Tensor other)", kronecker);
  table.define("linalg_matmul(Tensor self, Tensor other)",
               [](Builder& b, const Args& a) { return aten(b, "matmul", a.all()); });
  table.define("bilinear(Tensor input1, Tensor input2, Tensor weight, Tensor? bias=None)", bilinear);
  table.define("pdist(Tensor self, float p=2.0)",
               [](Builder& b, const Args& a) { return aten(b, "_pdist_forward", a.all()); });
}

}  // namespace tiercel
