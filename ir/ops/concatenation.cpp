// Ops that join tensors.
#include <algorithm>

#include "ir/ops/elementwise.h"
#include "ir/ops/families.h"
#include "ir/ops/shapes.h"

namespace tiercel {
namespace {

// Up to this many pieces are read under masks by one kernel, which can fuse. More are copied one at a time.
constexpr size_t kMostMaskedPieces = 2;

TensorRef cat(Builder& b, std::vector<TensorRef> pieces, const Arg& axis, bool follows_format = true) {
  if (pieces.empty()) fail(ErrorKind::Value, "expected at least one tensor");
  DType dtype = pieces.front().dtype;
  for (const TensorRef& piece : pieces) {
    if (piece.rank() == 0) fail("a 0-d tensor cannot be concatenated");
    dtype = promote_types(dtype, piece.dtype);
  }
  const bool channels_last = follows_format && std::ranges::all_of(pieces, suggests_channels_last);
  // A 1-D empty tensor joins tensors of any rank.
  std::erase_if(pieces, [](const TensorRef& piece) { return piece.rank() == 1 && piece.empty(); });
  if (pieces.empty()) return b.map(dtype, {{0}}, {});
  const Sizes first = pieces.front().sizes;
  const int dim = wrap_dim(axis, static_cast<int>(first.size()));
  Sym total = 0;
  for (const TensorRef& piece : pieces) {
    if (piece.sizes.size() != first.size() || !equal(without(piece.sizes, dim), without(first, dim))) {
      fail("sizes {} and {} must match except in dimension {}", describe(first), describe(piece.sizes), dim);
    }
    total = total + piece.sizes[dim];
  }
  std::erase_if(pieces, [](const TensorRef& piece) { return piece.empty(); });
  const Sizes sizes = with(first, dim, total);
  const Geometry geometry{sizes, channels_last ? channels_last_strides(sizes) : contiguous_strides(sizes)};
  Sym start = 0;
  if (pieces.size() > kMostMaskedPieces) {
    TensorRef result = b.uninitialized(dtype, geometry);
    for (const TensorRef& piece : pieces) {
      b.assign(narrow(b, result, dim, start, piece.sizes[dim]), [&](const Index& i) { return b.load(piece, i); });
      start = start + piece.sizes[dim];
    }
    return result;
  }
  return b.map(dtype, geometry, [&](const Index& i) {
    Expr value;
    for (const TensorRef& piece : pieces) {
      const Expr inside = in_range(i[dim] - start, piece.sizes[dim]);
      const Expr element = cast(b.load(piece, with(i, dim, i[dim] - start), inside), dtype);
      value = value ? select(inside, element, value) : element;
      start = start + piece.sizes[dim];
    }
    return value;
  });
}

Arg stack(Builder& b, const Args& a) {
  std::vector<TensorRef> pieces = a["tensors"].tensors();
  if (pieces.empty()) fail("expected at least one tensor");
  const Sizes sizes = pieces.front().sizes;
  const int dim = wrap_dim(a["dim"], pieces.front().rank() + 1);
  for (const TensorRef& piece : pieces) {
    if (!equal(piece.sizes, sizes)) fail("sizes {} and {} must be equal", describe(sizes), describe(piece.sizes));
  }
  // Unless the new dimension is the last, eager joins the pieces as they are and views the result.
  const bool is_last = dim == std::ssize(sizes);
  if (!is_last && std::ranges::all_of(pieces, suggests_channels_last))
    return reshape(b, cat(b, pieces, Sym(dim)), inserted(sizes, dim, std::ssize(pieces)));
  for (TensorRef& piece : pieces) piece = unsqueeze(b, piece, dim);
  return cat(b, std::move(pieces), Sym(dim), is_last);
}

Arg block_diagonal(Builder& b, const Args& a) {
  std::vector<TensorRef> blocks = a["tensors"].tensors();
  if (blocks.empty()) return b.map(b.default_float(), {{1, 0}}, {});
  DType dtype = blocks.front().dtype;
  Sizes sizes(2);
  for (TensorRef& block : blocks) {
    if (block.rank() > 2) fail("a block has at most 2 dimensions, but got sizes {}", describe(block.sizes));
    while (block.rank() < 2) block = unsqueeze(b, block, 0);
    dtype = promote_types(dtype, block.dtype);
    sizes = {sizes[0] + block.sizes[0], sizes[1] + block.sizes[1]};
  }
  TensorRef result = zeros(b, dtype, {sizes});
  Sym corner = 0;
  for (const TensorRef& block : blocks) {
    b.assign(b.view(result, {block.sizes, result.strides}, corner), [&](const Index& i) { return b.load(block, i); });
    corner = corner + dot(block.sizes, result.strides);
  }
  return result;
}

}  // namespace

void define_concatenation_ops(OpTable& table) {
  table.define("cat(Tensor[] tensors, int dim=0)",
               [](Builder& b, const Args& a) -> Arg { return cat(b, a["tensors"].tensors(), a["dim"]); });
  table.define("stack(Tensor[] tensors, int dim=0)", stack);
  table.define("block_diag(Tensor[] tensors)", block_diagonal);
}

}  // namespace tiercel
