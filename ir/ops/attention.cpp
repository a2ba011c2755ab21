// Scaled dot-product attention and its gradients, as matrix products around a softmax, all in the compute type.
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

TensorRef transposed(Builder& b, const TensorRef& x) { return transpose(b, x, x.rank() - 2, x.rank() - 1); }

// The operands in the compute type, with a key and a value for each head of the query, and the masked scores.
struct Scores {
  Scores(Builder& b, const Args& a, bool shares_heads) {
    if (b.holds(ne(a["dropout_p"].number(), 0))) throw Unsupported("attention with dropout draws random numbers");
    const TensorRef& given = a["query"].tensor();
    require_float(given);
    const DType type = compute_type(given.dtype);
    const auto operand = [&](std::string_view name) {
      const TensorRef& x = a[name].tensor();
      require_same_dtype(given, x);
      if (x.rank() < 2) fail("expected at least 2 dimensions, but got sizes {}", describe(x.sizes));
      return convert(b, shares_heads ? with_heads_of(b, x, given) : x, type);
    };
    key = operand("key"), query = operand("query"), value = operand("value");
    const TensorRef products = matmul_unrounded(b, query, transposed(b, key));
    last = products.rank() - 1;
    std::optional<TensorRef> mask;
    if (!a["attn_mask"].is_none()) {
      mask = expand(b, a["attn_mask"].tensor(), products.sizes);
      if (mask->dtype != DType::Bool && mask->dtype != DType::Float32) require_same_dtype(given, *mask);
    }
    scale =
        cast(a["scale"].is_none() ? 1 / sqrt(cast(position(given.sizes.back()), DType::Float64)) : a["scale"].number(),
             type);
    values = b.map(type, {products.sizes}, [&](const Index& i) {
      Expr score = b.load(products, i) * scale;
      if (a["is_causal"].flag()) score = select(nonnegative(i[last - 1] - i[last]), score, -HUGE_VAL);
      if (!mask) return score;
      const Expr bias = b.load(*mask, i);
      return score + (mask->dtype == DType::Bool ? select(bias, constant(type, 0), -HUGE_VAL) : cast(bias, type));
    });
  }

  TensorRef query, key, value, values;
  Expr scale;
  int last;
};

Arg attention(Builder& b, const Args& a) {
  const Scores scores(b, a, a["enable_gqa"].flag());
  const TensorRef result =
      matmul_unrounded(b, softmax(b, scores.values, scores.last, scores.values.dtype, true).shares, scores.value);
  return copy_of(b, result, a.self().dtype, eager_fuses(a) ? preserved_strides(a.self()) : Sizes{});
}

// The forms that autograd uses take [batch, head, place, feature], and lay most results out place by place.
Scores scores_for_training(Builder& b, const Args& a) {
  for (const char* name : {"query", "key", "value"}) {
    const TensorRef& x = a[name].tensor();
    if (x.rank() != 4 || x.empty() || x.sizes[0] != a["query"].tensor().sizes[0])
      throw Unsupported("attention that broadcasts or is empty");
  }
  return {b, a, true};
}

Sizes by_place(const Sizes& sizes) {
  std::vector<int> order = row_major_order(static_cast<int>(sizes.size()));
  std::swap(order[1], order[2]);
  return dense_strides(sizes, order);
}

Arg attention_forward(Builder& b, const Args& a) {
  const Scores scores = scores_for_training(b, a);
  const DType type = scores.values.dtype;
  const auto [weights, peak, total] = softmax(b, scores.values, 3, type, true);
  const TensorRef log_total = b.map(type, {peak.sizes, by_place(peak.sizes)}, [&](const Index& i) {
    return select(eq(b.load(peak, i), -HUGE_VAL), 0, b.load(peak, i) + log(b.load(total, i)));
  });
  return Arg::List{copy_of(b, matmul_unrounded(b, weights, scores.value), a.self().dtype, preserved_strides(a.self())),
                   log_total};
}

Arg attention_backward(Builder& b, const Args& a) {
  const Scores scores = scores_for_training(b, a);
  const DType type = scores.values.dtype;
  const Sizes& sizes = scores.values.sizes;
  const Sizes rows = subrange(sizes, 0, 3);
  const TensorRef& log_total = a["logsumexp"].tensor();
  const TensorRef& out = a["out"].tensor();
  require_sizes("logsumexp", log_total, rows);
  for (const TensorRef* x : {&out, &a.self()})
    require_sizes("the result and its gradient", *x, with(sizes, 3, scores.value.sizes[3]));
  const TensorRef weights = b.map(type, {sizes}, [&](const Index& i) {
    return exp(b.load(scores.values, i) - cast(b.load(log_total, subrange(i, 0, 3)), type));
  });
  const TensorRef g = convert(b, a.self(), type);
  const TensorRef means = b.reduce(Combine::Sum, type, {rows}, {g.sizes[3]}, [&](const Index& i, const Index& k) {
    return b.load(g, concatenated(i, k)) * cast(b.load(out, concatenated(i, k)), type);
  });
  const TensorRef of_weights = matmul_unrounded(b, g, transposed(b, scores.value));
  const TensorRef of_scores = b.map(type, {sizes}, [&](const Index& i) {
    return b.load(weights, i) * (b.load(of_weights, i) - b.load(means, subrange(i, 0, 3))) * scores.scale;
  });
  // Heads that shared a key or a value add up their gradients.
  const auto gradient = [&](std::string_view name, const TensorRef& left, const TensorRef& right) {
    const TensorRef& x = a[name].tensor();
    const TensorRef each = matmul_unrounded(b, left, right);
    const Sym sharers = each.sizes[1] / x.sizes[1];
    if (sharers == 1) return copy_of(b, each, x.dtype, by_place(x.sizes));
    return b.reduce(Combine::Sum, x.dtype, {x.sizes, by_place(x.sizes)}, {sharers},
                    [&](const Index& i, const Index& k) { return b.load(each, with(i, 1, i[1] * sharers + k[0])); });
  };
  return Arg::List{gradient("query", of_scores, scores.key), gradient("key", transposed(b, of_scores), scores.query),
                   gradient("value", transposed(b, weights), g)};
}

}  // namespace

void define_attention_ops(OpTable& table) {
  const std::string flash = "_scaled_dot_product_flash_attention_for_cpu";
  const std::string operands = "Tensor query, Tensor key, Tensor value, ";
  const std::string options = ", *, Tensor? attn_mask=None, float? scale=None)";
  table.define(flash + "(" + operands + "float dropout_p=0.0, bool is_causal=False" + options, attention_forward);
  table.define(flash + "_backward(Tensor grad_out, " + operands +
                   "Tensor out, Tensor logsumexp, float dropout_p, bool is_causal" + options,
               attention_backward);
  table.define(
      "scaled_dot_product_attention(Tensor query, Tensor key, Tensor value, Tensor? attn_mask=None, float "
      "dropout_p=0.0, "
      "bool is_causal=False, *, float? scale=None, bool enable_gqa=False)",
      attention);
}

}  // namespace tiercel
