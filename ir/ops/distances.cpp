// The distance between each pair of rows, and its gradient.
#include <cmath>

#include "ir/ops/composite/terms.h"
#include "ir/ops/matmul.h"
#include "ir/ops/runs.h"

namespace tiercel {
namespace {

constexpr int64_t kMostRowsWithoutProduct = 25;  // as in eager

// The norm of the gaps between two rows.
class Metric {
 public:
  Metric(Builder& b, const Args& a, const TensorRef& x) : b_(b), order_(b.pin(cast(a["p"].number(), DType::Float64))) {
    require_float(x);
    if (!(order_ >= 0)) fail("p cannot be negative");
  }

  bool is_euclidean() const { return order_ == 2; }

  TensorRef distances(DType dtype, const Sizes& pairs, const Sym& columns, const Builder::Reduced& gap) const {
    if (columns == 0) return zeros(b_, dtype, {pairs});
    const bool is_plain = order_ == 0 || order_ == 1 || std::isinf(order_);
    const TensorRef totals = b_.reduce(std::isinf(order_) ? Combine::Max : Combine::Sum, dtype, {pairs}, {columns},
                                       [&](const Index& i, const Index& k) {
                                         const Expr size = abs(gap(i, k));
                                         if (order_ == 0) return select(size > 0, 1, size);
                                         return is_plain ? size : is_euclidean() ? size * size : pow(size, order_);
                                       });
    return b_.map(dtype, {pairs}, [&](const Index& i) {
      const Expr total = b_.load(totals, i);
      return is_plain ? total : is_euclidean() ? sqrt(total) : pow(total, 1 / order_);
    });
  }

  // What a pair with the gradient `g` adds to the gradient of its first row.
  Expr pull(const Expr& gap, const Expr& distance, const Expr& g) const {
    if (order_ == 0) return constant(gap->type, 0);
    const Expr sign = cast(gap > 0, gap->type) - cast(gap < 0, gap->type);
    if (order_ == 1) return g * sign;
    if (std::isinf(order_)) return g * sign * (1 - minimum(1, apply(ScalarOp::Ceil, {abs(abs(gap) - distance)})));
    if (is_euclidean()) return select(eq(distance, 0), 0, g * gap / distance);
    const Expr is_flat = eq(distance, 0) | (eq(gap, 0) & boolean(order_ < 1));
    return select(is_flat, 0, sign * pow(abs(gap), order_ - 1) * g / pow(distance, order_ - 1));
  }

 private:
  Builder& b_;
  double order_;
};

// Both get the batch that they broadcast to.
std::pair<TensorRef, TensorRef> batched_rows(Builder& b, const Args& a) {
  const TensorRef &x = a["x1"].tensor(), &y = a["x2"].tensor();
  if (x.rank() < 2 || y.rank() < 2 || x.sizes.back() != y.sizes.back())
    fail("expected rows of one length, but got sizes {} and {}", describe(x.sizes), describe(y.sizes));
  const Sizes batch = broadcast_sizes(subrange(x.sizes, 0, x.rank() - 2), subrange(y.sizes, 0, y.rank() - 2));
  const auto batched = [&](const TensorRef& t) {
    return expand(b, t, concatenated(batch, subrange(t.sizes, t.rank() - 2, t.rank())));
  };
  if (x.dtype != y.dtype) throw Unsupported("rows of two dtypes");
  return {batched(x), batched(y)};
}

// The terms are added in eager's order, since what is left of them near 0 is all rounding.
TensorRef by_product(Builder& b, const TensorRef& x, const TensorRef& y) {
  const int row = x.rank() - 2, column = row + 1;
  const auto squares = [&](const TensorRef& t) {
    return aten(b, "sum.dim_IntList", {times(b, t, t), wholes({-1})}).tensor();
  };
  const TensorRef left = squares(x), right = squares(y);
  const TensorRef products = matmul_unrounded(b, x, transpose(b, y, row, column));
  return b.map(x.dtype, {products.sizes}, [&](const Index& i) {
    const Expr square = b.load(products, i) * -2 + b.load(left, without(i, column)) + b.load(right, without(i, row));
    return sqrt(maximum(cast(square, x.dtype), 0));
  });
}

Arg between_sets(Builder& b, const Args& a) {
  const auto rows = batched_rows(b, a);
  const TensorRef &x = rows.first, &y = rows.second;
  const Metric metric(b, a, x);
  const int row = x.rank() - 2, column = row + 1;
  const int64_t mode = a["compute_mode"].is_none() ? 0 : a["compute_mode"].integer();
  if (mode < 0 || mode > 2) fail("the mode must be 0, 1 or 2, but is {}", mode);
  const Sizes pairs = with(x.sizes, column, y.sizes[row]);
  if (x.empty() || y.empty()) return zeros(b, x.dtype, {pairs});
  if (metric.is_euclidean() && (mode == 1 || (mode == 0 && max(x.sizes[row], y.sizes[row]) > kMostRowsWithoutProduct)))
    return by_product(b, x, y);
  if (is_half(x.dtype)) throw Unsupported("16-bit distances without a product");
  return metric.distances(x.dtype, pairs, x.sizes[column], [&](const Index& i, const Index& k) {
    return b.load(x, with(i, column, k[0])) - b.load(y, concatenated(without(i, row), k));
  });
}

Arg between_sets_backward(Builder& b, const Args& a) {
  const auto rows = batched_rows(b, a);
  const TensorRef &x = rows.first, &y = rows.second, &g = a.self(), &distances = a["cdist"].tensor();
  const Metric metric(b, a, x);
  const int row = x.rank() - 2, column = row + 1;
  const Sizes pairs = with(x.sizes, column, y.sizes[row]);
  if (x.empty() || y.empty() || is_half(x.dtype) || !equal(g.sizes, pairs) || !equal(distances.sizes, pairs))
    throw Unsupported("no pairs, 16-bit floats, or a gradient of other sizes");
  for (const TensorRef* each : {&g, &distances}) require_same_dtype(x, *each);
  return b.reduce(Combine::Sum, x.dtype, {x.sizes}, {y.sizes[row]}, [&](const Index& i, const Index& k) {
    const Index pair = with(i, column, k[0]);
    return metric.pull(b.load(x, i) - b.load(y, with(i, row, k[0])), b.load(distances, pair), b.load(g, pair));
  });
}

// Pairs are listed by their lower row, and then by their higher. This is the place of a row's first.
Expr first_pair_of(const Expr& row, const Sym& rows) {
  return apply(ScalarOp::ShiftRight, row * (position(2 * rows - 1) - row), 1);
}

const TensorRef& set_of_rows(const Args& a) {
  const TensorRef& x = a["self"].tensor();
  if (x.rank() != 2) fail("expected a matrix, but got sizes {}", describe(x.sizes));
  if (is_half(x.dtype)) throw Unsupported("16-bit distances");
  return x;
}

Arg within_set(Builder& b, const Args& a) {
  const TensorRef& x = set_of_rows(a);
  const Metric metric(b, a, x);
  const Sym& rows = x.sizes[0];
  if (rows < 2) return zeros(b, x.dtype, {{0}});
  const Sym pairs = rows * (rows - 1) / 2;
  const TensorRef firsts =
      b.map(DType::Int64, {{rows}}, [&](const Index& i) { return first_pair_of(position(i[0]), rows); });
  const TensorRef owners = owners_of(b, firsts, pairs);
  return metric.distances(x.dtype, {pairs}, x.sizes[1], [&](const Index& i, const Index& k) {
    const Expr lower = b.load(owners, i);
    const Expr higher = position(i[0] + 1) - b.load(firsts, {as_index(lower, rows)}) + lower;
    // The verifier tries any lower row with any pair.
    const Expr bounded = minimum(maximum(higher, 0), position(rows - 1));
    return b.load(x, {as_index(lower, rows), k[0]}) - b.load(x, {as_index(bounded, rows), k[0]});
  });
}

Arg within_set_backward(Builder& b, const Args& a) {
  const TensorRef &x = set_of_rows(a), &g = a.self(), &distances = a["pdist"].tensor();
  const Metric metric(b, a, x);
  const Sym& rows = x.sizes[0];
  if (rows < 2) return zeros(b, x.dtype, {x.sizes});
  const Sym pairs = rows * (rows - 1) / 2;
  for (const TensorRef* each : {&g, &distances}) {
    require_sizes("each of the pairs' tensors", *each, {pairs});
    require_same_dtype(x, *each);
  }
  return b.reduce(Combine::Sum, x.dtype, {x.sizes}, {rows}, [&](const Index& i, const Index& k) {
    const Expr lower = position(min(i[0], k[0])), higher = position(max(i[0], k[0]));
    const Index pair = {as_index(maximum(first_pair_of(lower, rows) + higher - lower - 1, 0), pairs)};
    const Expr pull = metric.pull(b.load(x, i) - b.load(x, {k[0], i[1]}), b.load(distances, pair), b.load(g, pair));
    return select(in_range(i[0] - k[0], 1), 0, pull);
  });
}

}  // namespace

void define_distance_ops(OpTable& table) {
  table.define("cdist(Tensor x1, Tensor x2, float p=2.0, int? compute_mode=None)", between_sets);
  table.define("_cdist_forward(Tensor x1, Tensor x2, float p, int? compute_mode)", between_sets);
  table.define("_cdist_backward(Tensor grad_output, Tensor x1, Tensor x2, float p, Tensor cdist)",
               between_sets_backward);
  table.define("_euclidean_dist(Tensor x1, Tensor x2)", [](Builder& b, const Args& a) -> Arg {
    const auto [x, y] = batched_rows(b, a);
    if (!is_float(x.dtype)) throw Unsupported("distances between integers");
    return by_product(b, x, y);
  });
  table.define("_pdist_forward(Tensor self, float p=2.0)", within_set);
  table.define("_pdist_backward(Tensor grad_output, Tensor self, float p, Tensor pdist)", within_set_backward);
}

}  // namespace tiercel
