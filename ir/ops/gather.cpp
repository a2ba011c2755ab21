// Ops that read through tensors of indices.
#include "ir/ops/families.h"
#include "ir/ops/indices.h"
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

}  // namespace

void define_gather_ops(OpTable& table) {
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
