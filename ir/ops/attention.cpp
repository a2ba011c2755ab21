// Scaled dot-product attention and its gradients, as matrix products around a softmax, all in the compute type.
#include <cmath>

#include "ir/ops/families.h"
#include "ir/ops/matmul.h"
#include "ir/ops/reducer.h"
#include "ir/ops/shapes.h"

namespace tiercel {
namespace {

// Under a causal mask, eager's fused kernel reads keys and values in runs of this many, and only the runs that a query
// can see into. A hidden value has weight 0, so a NaN there spreads if it is read, and only then.
constexpr int64_t kKeysPerRun = 512;
// More scores than this are not held at once. Heads are taken in a few groups, and then queries in blocks, which are
// never much shorter than a run. So both the memory and the number of blocks grow only as the length does.
constexpr int64_t kMostScores = 1 << 23, kMostGroups = 8;

// Repeats each head of a key or a value, for grouped-query attention.
TensorRef with_heads_of(Builder& b, const TensorRef& x, const TensorRef& query) {
  if (x.rank() < 3 || query.rank() < 3) fail("grouped-query attention needs a dimension of heads");
  const int dim = x.rank() - 3;
  const Sym& heads = query.sizes[query.rank() - 3];
  if (x.sizes[dim] == 0 || heads % x.sizes[dim] != 0)
    fail("{} heads do not divide {}", x.sizes[dim].hint(), heads.hint());
  const Sym sharers = heads / x.sizes[dim];
  if (sharers == 1) return x;
  // A compiled product reads through this copy.
  return b.map(x.dtype, {with(x.sizes, dim, heads)},
               [&](const Index& i) { return b.load(x, with(i, dim, i[dim] / sharers)); });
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

// Some neighbouring queries, and how many keys they read.
struct Block {
  Sym first, queries, keys;
};

// The operands in the compute type, with a key and a value for each head of the query.
class Operands {
 public:
  Operands(Builder& b, const Args& a, bool shares_heads, bool is_fused)
      : b_(b), is_causal_(a["is_causal"].flag()), is_fused_(is_fused) {
    if (b.holds(ne(a["dropout_p"].number(), 0))) throw Unsupported("attention with dropout draws random numbers");
    const TensorRef& given = a["query"].tensor();
    require_float(given);
    type = compute_type(given.dtype);
    const auto operand = [&](std::string_view name) {
      const TensorRef& x = a[name].tensor();
      require_same_dtype(given, x);
      if (x.rank() < 2) fail("expected at least 2 dimensions, but got sizes {}", describe(x.sizes));
      return shares_heads ? with_heads_of(b, convert(b, x, type), given) : convert(b, x, type);
    };
    key = operand("key"), query = operand("query"), value = operand("value");
    if (places(key) != places(value)) fail("there are {} keys for {} values", places(key).hint(), places(value).hint());
    if (!a["attn_mask"].is_none()) {
      mask_ = expand(b, a["attn_mask"].tensor(), concatenated(batch(), {places(query), places(key)}));
      if (mask_->dtype != DType::Bool && mask_->dtype != DType::Float32) require_same_dtype(given, *mask_);
    }
    scale =
        cast(a["scale"].is_none() ? 1 / sqrt(cast(position(given.sizes.back()), DType::Float64)) : a["scale"].number(),
             type);
  }

  // The operands for each group of heads.
  std::vector<Operands> groups() const {
    if (!is_fused_ || !query.sizes[1].is_constant()) return {*this};
    const int64_t heads = query.sizes[1].constant_term();
    int64_t count = 1;
    while (2 * count <= std::min(heads, kMostGroups) &&
           has_too_many_scores(is_causal_ ? min(places(query), kKeysPerRun) : places(query), count))
      count *= 2;
    std::vector<Operands> groups(count, *this);
    for (int64_t number = 0; number < count && count > 1; ++number) {
      Operands& group = groups[number];
      group.heads_ = {heads * number / count, heads * (number + 1) / count};
      for (TensorRef* x : {&group.query, &group.key, &group.value}) *x = group.at_heads(*x);
      if (mask_) group.mask_ = group.at_heads(*mask_);
    }
    return groups;
  }

  std::vector<Block> blocks() const {
    std::vector<Block> blocks;
    int64_t first = 0;
    for (; is_causal_ && is_fused_ && places(key) > first + kKeysPerRun; first += kKeysPerRun) {
      const bool is_last = static_cast<bool>(places(query) <= first + kKeysPerRun);
      blocks.push_back({first, is_last ? places(query) - first : kKeysPerRun, first + kKeysPerRun});
      if (is_last) return blocks;
    }
    const Sym rest = places(query) - first;
    int64_t count = 1;
    while (has_too_many_scores(rest, count) && rest > kKeysPerRun * count) count *= 2;
    for (int64_t number = 0; number < count; ++number) {
      const Sym done = rest / count * number;
      blocks.push_back({first + done, number + 1 < count ? rest / count : rest - done, places(key)});
    }
    return blocks;
  }

  TensorRef at_heads(const TensorRef& x) const {
    return heads_ ? narrow(b_, x, 1, heads_->first, heads_->second - heads_->first) : x;
  }

  Sizes batch() const {
    const auto of = [](const TensorRef& x) { return subrange(x.sizes, 0, x.rank() - 2); };
    return broadcast_sizes(of(query), of(key));
  }

  TensorRef at_queries(const TensorRef& x, const Block& block) const {
    return narrow(b_, x, x.rank() - 2, block.first, block.queries);
  }
  TensorRef at_keys(const TensorRef& x, const Block& block) const { return narrow(b_, x, x.rank() - 2, 0, block.keys); }

  // `shown`, or `hidden` where a causal mask hides that place of a block's scores.
  Expr unless_hidden(const Block& block, const Index& i, const Expr& shown, double hidden) const {
    return is_causal_ ? select(nonnegative(block.first + i.end()[-2] - i.back()), shown, hidden) : shown;
  }

  TensorRef scores(const Block& block) const {
    const TensorRef products = matmul_unrounded(b_, at_queries(query, block), transposed(b_, at_keys(key, block)));
    const int row = products.rank() - 2;
    return b_.map(type, {products.sizes}, [&](const Index& i) {
      Expr score = b_.load(products, i) * scale;
      // The fused kernel overwrites a hidden score, NaN or not. Otherwise eager adds a mask.
      if (is_causal_) {
        score = is_fused_ ? unless_hidden(block, i, score, -HUGE_VAL)
                          : score + unless_hidden(block, i, constant(type, 0), -HUGE_VAL);
      }
      if (!mask_) return score;
      const Expr bias = b_.load(*mask_, with(i, row, block.first + i[row]));
      return score + (mask_->dtype == DType::Bool ? select(bias, constant(type, 0), -HUGE_VAL) : cast(bias, type));
    });
  }

  TensorRef query, key, value;
  DType type;
  Expr scale;

 private:
  static const Sym& places(const TensorRef& x) { return x.sizes.end()[-2]; }

  bool has_too_many_scores(const Sym& queries, int64_t parts) const {
    return !b_.device().is_gpu() && product(batch()) * queries * places(key) > kMostScores * parts;
  }

  Builder& b_;
  std::optional<std::pair<int64_t, int64_t>> heads_;  // from and to, if these are a group's
  bool is_causal_, is_fused_;
  std::optional<TensorRef> mask_;
};

// A result that comes in parts: for some of the heads, and some of the places along `dim`.
class Joined {
 public:
  Joined(Builder& b, DType dtype, Geometry geometry, int dim)
      : b_(b), dtype_(dtype), geometry_(std::move(geometry)), dim_(dim) {}

  void add(const Operands& group, const Sym& first, const TensorRef& part) {
    if (!whole_ && equal(part.sizes, geometry_.sizes)) {
      const bool is_ready = part.dtype == dtype_ && same(part.strides, geometry_.strides);
      whole_ = is_ready ? part : copy_of(b_, part, dtype_, geometry_.strides);
      return;
    }
    if (!whole_) whole_ = b_.uninitialized(dtype_, geometry_);
    b_.assign(narrow(b_, group.at_heads(*whole_), dim_, first, part.sizes[dim_]),
              [&](const Index& i) { return b_.load(part, i); });
  }

  const TensorRef& whole() const { return whole_.value(); }

 private:
  Builder& b_;
  DType dtype_;
  Geometry geometry_;
  int dim_;
  std::optional<TensorRef> whole_;
};

// Strides for [batch, head, place, feature] that go place by place.
Sizes by_place(const Sizes& sizes) {
  std::vector<int> order = row_major_order(static_cast<int>(sizes.size()));
  std::swap(order[1], order[2]);
  return dense_strides(sizes, order);
}

// On a GPU, float64 has no fused kernel. Float32's needs rows of whole vectors, and heads that share nothing.
Sizes fused_strides(const Builder& b, const Args& a) {
  const TensorRef& query = a.self();
  if (!b.device().is_gpu() || query.dtype != compute_type(query.dtype)) return preserved_strides(query);
  const bool has_kernel =
      query.dtype == DType::Float32 && query.sizes[3] % 4 == 0 && a["key"].tensor().sizes[1] == query.sizes[1];
  return has_kernel ? by_place(query.sizes) : Sizes{};
}

Arg attention(Builder& b, const Args& a) {
  const bool is_fused = eager_fuses(a);
  const Operands all(b, a, a["enable_gqa"].flag(), is_fused);
  const Sizes batch = broadcast_sizes(all.batch(), subrange(all.value.sizes, 0, all.value.rank() - 2));
  const Sizes sizes = concatenated(batch, {all.query.sizes.end()[-2], all.value.sizes.back()});
  Joined result(b, a.self().dtype, {sizes, is_fused ? fused_strides(b, a) : Sizes{}}, static_cast<int>(batch.size()));
  for (const Operands& x : all.groups()) {
    for (const Block& block : x.blocks()) {
      const TensorRef scores = x.scores(block);
      const TensorRef weights = softmax(b, scores, scores.rank() - 1, x.type, true).shares;
      result.add(x, block.first, matmul_unrounded(b, weights, x.at_keys(x.value, block)));
    }
  }
  return result.whole();
}

// The forms that autograd uses take [batch, head, place, feature], and lay most results out place by place.
Operands operands_for_training(Builder& b, const Args& a) {
  for (const char* name : {"query", "key", "value"}) {
    const TensorRef& x = a[name].tensor();
    if (x.rank() != 4 || x.empty() || x.sizes[0] != a["query"].tensor().sizes[0])
      throw Unsupported("attention that broadcasts or is empty");
    if (x.sizes[3] != a["query"].tensor().sizes[3]) fail("the query, the key and the value must have one width");
  }
  return {b, a, true, true};
}

Arg attention_forward(Builder& b, const Args& a) {
  const Operands all = operands_for_training(b, a);
  const Sizes sizes = subrange(all.query.sizes, 0, 3);
  Joined result(b, a.self().dtype, {all.query.sizes, preserved_strides(a.self())}, 2);
  Joined log_totals(b, all.type, {sizes, by_place(sizes)}, 2);
  for (const Operands& x : all.groups()) {
    for (const Block& block : x.blocks()) {
      const Softmax rows = softmax(b, x.scores(block), 3, x.type, true);
      const TensorRef logs = b.map(x.type, {rows.peak.sizes, by_place(rows.peak.sizes)}, [&](const Index& i) {
        return select(eq(b.load(rows.peak, i), -HUGE_VAL), 0, b.load(rows.peak, i) + log(b.load(rows.total, i)));
      });
      result.add(x, block.first, matmul_unrounded(b, rows.shares, x.at_keys(x.value, block)));
      log_totals.add(x, block.first, logs);
    }
  }
  return Arg::List{result.whole(), log_totals.whole()};
}

// A gradient for the first keys or values, as one for `places` of them.
Expr or_zero(Builder& b, const TensorRef& x, const Sym& places, const Index& i) {
  return same(x.sizes[2], places) ? b.load(x, i) : b.load(x, i, in_range(i[2], x.sizes[2]));
}

// Each block reads at least the keys that the one before did.
void add_block(Builder& b, std::optional<TensorRef>& total, const TensorRef& part) {
  const auto sum = [&](const Index& i) { return b.load(part, i) + or_zero(b, *total, part.sizes[2], i); };
  total = total ? b.map(part.dtype, {part.sizes}, sum) : part;
}

// Heads that shared a key or a value add up their gradients.
TensorRef shared_gradient(Builder& b, const TensorRef& of, const TensorRef& each) {
  const Geometry geometry{of.sizes, by_place(of.sizes)};
  const Sym sharers = each.sizes[1] / of.sizes[1];
  if (sharers == 1) return b.map(of.dtype, geometry, [&](const Index& i) { return or_zero(b, each, of.sizes[2], i); });
  return b.reduce(Combine::Sum, of.dtype, geometry, {sharers}, [&](const Index& i, const Index& k) {
    return or_zero(b, each, of.sizes[2], with(i, 1, i[1] * sharers + k[0]));
  });
}

// Adds the queries' gradients to `of_queries`. Returns those of the keys and the values that they read.
std::pair<TensorRef, TensorRef> group_gradients(Builder& b, const Args& a, const Operands& x, Joined& of_queries) {
  const TensorRef log_total = x.at_heads(a["logsumexp"].tensor()), out = x.at_heads(a["out"].tensor());
  const TensorRef g = convert(b, x.at_heads(a.self()), x.type);
  std::optional<TensorRef> of_keys, of_values;
  for (const Block& block : x.blocks()) {
    const auto row = [&](const Index& i) { return Index{i[0], i[1], block.first + i[2]}; };
    const TensorRef scores = x.scores(block);
    const TensorRef weights = b.map(x.type, {scores.sizes}, [&](const Index& i) {
      return x.unless_hidden(block, i, exp(b.load(scores, i) - cast(b.load(log_total, row(i)), x.type)), 0);
    });
    const TensorRef means = b.reduce(
        Combine::Sum, x.type, {subrange(scores.sizes, 0, 3)}, {g.sizes[3]}, [&](const Index& i, const Index& k) {
          return b.load(g, concatenated(row(i), k)) * cast(b.load(out, concatenated(row(i), k)), x.type);
        });
    const TensorRef of_weights = matmul_unrounded(b, x.at_queries(g, block), transposed(b, x.at_keys(x.value, block)));
    const TensorRef of_scores = b.map(x.type, {scores.sizes}, [&](const Index& i) {
      return b.load(weights, i) * (b.load(of_weights, i) - b.load(means, subrange(i, 0, 3))) * x.scale;
    });
    of_queries.add(x, block.first, matmul_unrounded(b, of_scores, x.at_keys(x.key, block)));
    add_block(b, of_keys, matmul_unrounded(b, transposed(b, of_scores), x.at_queries(x.query, block)));
    add_block(b, of_values, matmul_unrounded(b, transposed(b, weights), x.at_queries(g, block)));
  }
  return {of_keys.value(), of_values.value()};
}

Arg attention_backward(Builder& b, const Args& a) {
  const Operands all = operands_for_training(b, a);
  const Sizes& sizes = all.query.sizes;
  require_sizes("logsumexp", a["logsumexp"].tensor(), subrange(sizes, 0, 3));
  for (const TensorRef* given : {&a["out"].tensor(), &a.self()})
    require_sizes("the result and its gradient", *given, sizes);
  Joined of_queries(b, a["query"].tensor().dtype, {sizes, by_place(sizes)}, 2);
  const Sizes read = with(sizes, 2, all.groups().front().blocks().back().keys);
  Joined of_keys(b, all.type, {read, contiguous_strides(read)}, 2), of_values = of_keys;
  for (const Operands& x : all.groups()) {
    const auto [keys, values] = group_gradients(b, a, x, of_queries);
    of_keys.add(x, 0, keys);
    of_values.add(x, 0, values);
  }
  return Arg::List{of_queries.whole(), shared_gradient(b, a["key"].tensor(), of_keys.whole()),
                   shared_gradient(b, a["value"].tensor(), of_values.whole())};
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
