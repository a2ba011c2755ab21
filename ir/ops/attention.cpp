// Scaled dot-product attention, as two matrix products around a softmax, all in the compute type.
#include <cmath>

#include "ir/ops/families.h"
#include "ir/ops/matmul.h"
#include "ir/ops/reducer.h"
#include "ir/ops/shapes.h"

namespace tiercel {
namespace {

// Repeats each head of a key or a value, for grouped-query attention.
TensorRef with_heads_of(Builder& b, const TensorRef& x, const TensorRef& query) {
  if (x.rank() < 3 || query.rank() < 3) fail("grouped-query attention needs a dimension of heads");
  const int dim = x.rank() - 3;
  const Sym& heads = query.sizes[query.rank() - 3];
  if (x.sizes[dim] == 0 || heads % x.sizes[dim] != 0)
    fail("{} heads do not divide {}", x.sizes[dim].hint(), heads.hint());
  const TensorRef repeated = expand(b, unsqueeze(b, x, dim + 1), inserted(x.sizes, dim + 1, heads / x.sizes[dim]));
  return reshape(b, repeated, with(x.sizes, dim, heads));
}

// Whether eager would use its fused kernel, whose result is laid out like the query.
bool eager_fuses(const Args& a) {
  const TensorRef& query = a.self();
  for (const char* name : {"query", "key", "value"}) {
    const TensorRef& x = a[name].tensor();
    if (x.rank() != 4 || x.empty() || x.strides[3] != 1 || x.sizes[0] != query.sizes[0] ||
        x.sizes[3] != query.sizes[3] || (x.sizes[1] != query.sizes[1] && !a["enable_gqa"].flag())) {
      return false;
    }
  }
  const Arg& mask = a["attn_mask"];
  return mask.is_none() || mask.tensor().rank() == 2 || mask.tensor().rank() == 4;
}

Arg attention(Builder& b, const Args& a) {
  if (b.holds(ne(a["dropout_p"].number(), 0))) throw Unsupported("attention with dropout draws random numbers");
  const TensorRef& query = a.self();
  require_float(query);
  const DType type = compute_type(query.dtype);
  const auto operand = [&](const Arg& arg) {
    const TensorRef& x = arg.tensor();
    require_same_dtype(query, x);
    if (x.rank() < 2) fail("expected at least 2 dimensions, but got sizes {}", describe(x.sizes));
    return convert(b, a["enable_gqa"].flag() ? with_heads_of(b, x, query) : x, type);
  };
  const TensorRef key = operand(a["key"]);
  const TensorRef products =
      matmul_unrounded(b, operand(a["query"]), transpose(b, key, key.rank() - 2, key.rank() - 1));
  const int last = products.rank() - 1;
  std::optional<TensorRef> mask;
  if (!a["attn_mask"].is_none()) {
    mask = expand(b, a["attn_mask"].tensor(), products.sizes);
    if (mask->dtype != DType::Bool && mask->dtype != DType::Float32) require_same_dtype(query, *mask);
  }
  const Expr scale =
      a["scale"].is_none() ? 1 / sqrt(cast(position(query.sizes.back()), DType::Float64)) : a["scale"].number();
  const TensorRef scores = b.map(type, {products.sizes}, [&](const Index& i) {
    Expr score = b.load(products, i) * cast(scale, type);
    if (a["is_causal"].flag()) score = select(nonnegative(i[last - 1] - i[last]), score, -HUGE_VAL);
    if (!mask) return score;
    const Expr bias = b.load(*mask, i);
    return score + (mask->dtype == DType::Bool ? select(bias, constant(type, 0), -HUGE_VAL) : cast(bias, type));
  });
  const TensorRef result = matmul_unrounded(b, softmax(b, scores, last, type, true), operand(a["value"]));
  return copy_of(b, result, query.dtype, eager_fuses(a) ? preserved_strides(query) : Sizes{});
}

}  // namespace

void define_attention_ops(OpTable& table) {
  table.define(
      "scaled_dot_product_attention(Tensor query, Tensor key, Tensor value, Tensor? attn_mask=None, float "
      "dropout_p=0.0, "
      "bool is_causal=False, *, float? scale=None, bool enable_gqa=False)",
      attention);
}

}  // namespace tiercel
