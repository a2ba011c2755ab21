// Ops that read through tensors of indices, and the indices of a triangle.
#include <algorithm>

#include "ir/ops/families.h"
#include "ir/ops/indices.h"
#include "ir/ops/runs.h"
#include "ir/ops/shapes.h"

namespace tiercel {
namespace {

using Negative = CheckedIndices::Negative;

Arg embedding(Builder& b, const Args& a) {
  const TensorRef& table = a.self();
  if (table.rank() != 2) fail("the weight must be 2-D, but has sizes {}", describe(table.sizes));
  const CheckedIndices rows(b, a["indices"].tensor(), table, 0, Negative::Fails);
  const int rank = rows.tensor().rank();
  return b.map(table.dtype, {concatenated(rows.tensor().sizes, {table.sizes[1]})},
               [&](const Index& i) { return b.load(table, {rows.at(subrange(i, 0, rank)), i[rank]}); });
}

Arg embedding_backward(Builder& b, const Args& a) {
  const TensorRef& g = a.self();
  const TensorRef& indices = a["indices"].tensor();
  require_float(g);
  if (g.rank() == 0 || a["scale_grad_by_freq"].flag()) throw Unsupported("scaling by frequency");
  require_sizes("the indices", indices, subrange(g.sizes, 0, g.rank() - 1));
  const TensorRef sums = zeros(b, compute_type(g.dtype), {{a["num_weights"].sym(), g.sizes.back()}});
  const CheckedIndices rows(b, indices, sums, 0, Negative::Fails);
  b.scatter(sums, g.sizes, Combine::Sum, [&](const Index& i) {
    const Sym row = rows.at(subrange(i, 0, indices.rank()));
    return Builder::Update{{row, i.back()}, select(in_range(row - a["padding_idx"].sym(), 1), 0, b.load(g, i))};
  });
  return convert(b, sums, g.dtype);
}

Arg index_select(Builder& b, const Args& a) {
  const TensorRef x = at_least_1d(b, a.self());
  const int dim = wrap_dim(a["dim"], x.rank());
  const TensorRef index = at_least_1d(b, a["index"].tensor());
  if (index.rank() != 1) fail(ErrorKind::Index, "the index must be a vector, but has sizes {}", describe(index.sizes));
  if (a.self().rank() == 0 && index.numel() != 1) fail("a 0-d tensor takes exactly one index");
  const CheckedIndices picks(b, index, x, dim, Negative::Fails);
  const TensorRef result = b.map(x.dtype, {with(x.sizes, dim, index.sizes[0])},
                                 [&](const Index& i) { return b.load(x, with(i, dim, picks.at({i[dim]}))); });
  return a.self().rank() == 0 ? reshape(b, result, {}) : result;
}

Arg gather(Builder& b, const Args& a) {
  const TensorRef x = at_least_1d(b, a.self());
  const int dim = wrap_dim(a["dim"], x.rank());
  const Sizes& sizes = a["index"].tensor().sizes;
  const TensorRef index = at_least_1d(b, a["index"].tensor());
  if (index.empty()) return b.map(x.dtype, {sizes}, {});
  check_index_fits(index, x, dim);
  const CheckedIndices picks(b, index, x, dim, Negative::Fails, ErrorKind::Runtime);
  return reshape(b, b.map(x.dtype, {index.sizes}, [&](const Index& i) { return b.load(x, with(i, dim, picks.at(i))); }),
                 sizes);
}

Arg index(Builder& b, const Args& a) {
  const AdvancedIndex selection(b, a.self(), a["indices"].list());
  return b.map(a.self().dtype, selection.result(),
               [&](const Index& i) { return b.load(a.self(), selection.source(i)); });
}

Arg take(Builder& b, const Args& a) {
  const TensorRef flat = reshape(b, a.self(), {a.self().numel()});
  const CheckedIndices picks(b, a["index"].tensor(), flat, 0, Negative::Wraps);
  return b.map(flat.dtype, {picks.tensor().sizes}, [&](const Index& i) { return b.load(flat, {picks.at(i)}); });
}

// The rows and the columns of a triangle's elements, in row-major order.
OpBody triangle_indices(bool is_lower) {
  return [is_lower](Builder& b, const Args& a) -> Arg {
    require_plain_tensor_options(a);
    const int64_t rows = a["row"].integer(), columns = a["col"].integer();
    const DType dtype = a["dtype"].dtype_or(DType::Int64);
    if (rows < 0 || columns < 0) fail("sizes cannot be negative, but are {} and {}", rows, columns);
    if ((dtype != DType::Int64 && dtype != DType::Int32) || std::max(rows, columns) > kSmallIndex)
      throw Unsupported("so many indices, or in an odd dtype");
    // The lower triangle ends where the upper one would begin, if that were one diagonal higher.
    const int64_t shift = std::clamp(a["offset"].integer(), -rows - 1, columns) + (is_lower ? 1 : 0);
    int64_t count = 0;
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t left = std::clamp<int64_t>(row + shift, 0, columns);
      count += is_lower ? left : columns - left;
    }
    const auto edge = [&](const Sym& row) { return max(min(row + shift, columns), 0); };
    const auto length = [&](const Index& i) { return position(is_lower ? edge(i[0]) : columns - edge(i[0])); };
    const TensorRef ends = b.scan(Combine::Sum, DType::Int64, {rows}, 0, length);
    const TensorRef begins = b.map(DType::Int64, ends, [&](const Index& i) { return b.load(ends, i) - length(i); });
    const TensorRef owners = owners_of(b, begins, count);
    return b.map(dtype, {{2, count}}, [&](const Index& i) {
      const Sym row = as_index(b.load(owners, {i[1]}), rows);
      const Expr column = position(is_lower ? i[1] : i[1] + columns) - b.load(is_lower ? begins : ends, {row});
      return select(nonnegative(-i[0]), b.load(owners, {i[1]}), column);
    });
  };
}

}  // namespace

void define_gather_ops(OpTable& table) {
  for (const bool is_lower : {true, false}) {
    table.define(
        fmt::format("tri{}_indices(int row, int col, int offset=0, *, ScalarType? dtype=int64, Layout? layout=None, "
                    "Device? device=None, bool? pin_memory=None)",
                    is_lower ? 'l' : 'u'),
        triangle_indices(is_lower));
  }
  table.define("take(Tensor self, Tensor index)", take);
  table.define("_unsafe_index.Tensor(Tensor self, Tensor?[] indices)", index);
  table.define(
      "embedding(Tensor weight, Tensor indices, SymInt padding_idx=-1, bool scale_grad_by_freq=False, bool "
      "sparse=False)",
      embedding);
  table.define(
      "embedding_dense_backward(Tensor grad_output, Tensor indices, SymInt num_weights, SymInt padding_idx, bool "
      "scale_grad_by_freq)",
      embedding_backward);
  table.define("index_select(Tensor self, int dim, Tensor index)", index_select);
  table.define("gather(Tensor self, int dim, Tensor index, *, bool sparse_grad=False)", gather);
  table.define("index.Tensor(Tensor self, Tensor?[] indices)", index);
}

}  // namespace tiercel
