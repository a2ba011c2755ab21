// Ops that put elements in new places: joining, padding, flipping, repeating and triangles.
#include <algorithm>

#include "ir/ops/elementwise.h"
#include "ir/ops/families.h"
#include "ir/ops/shapes.h"

namespace tiercel {
namespace {

// Up to this many pieces are read under masks by one kernel, which can fuse. More are copied one at a time.
constexpr size_t kMostMaskedPieces = 2;

TensorRef cat(Builder& b, std::vector<TensorRef> pieces, const Arg& axis) {
  if (pieces.empty()) fail(ErrorKind::Value, "expected at least one tensor");
  DType dtype = pieces.front().dtype;
  for (const TensorRef& piece : pieces) {
    if (piece.rank() == 0) fail("a 0-d tensor cannot be concatenated");
    dtype = promote_types(dtype, piece.dtype);
  }
  const bool channels_last = std::ranges::all_of(pieces, suggests_channels_last);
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

Arg pad_with_constant(Builder& b, const Args& a) {
  const TensorRef& x = a.self();
  const Sizes pad = a["pad"].syms();
  if (pad.size() % 2 != 0 || std::ssize(pad) > 2L * x.rank()) {
    fail("{} is not a pair of widths for each of up to {} dimensions", describe(pad), x.rank());
  }
  Sizes sizes = x.sizes;
  Sizes before(x.rank());
  Geometry cropped = x;
  for (size_t i = 0; i < pad.size(); i += 2) {
    const size_t dim = x.rank() - 1 - i / 2;
    before[dim] = pad[i];
    sizes[dim] = sizes[dim] + pad[i] + pad[i + 1];
    cropped.sizes[dim] = cropped.sizes[dim] + (pad[i] < 0 ? pad[i] : 0) + (pad[i + 1] < 0 ? pad[i + 1] : 0);
    if (cropped.sizes[dim] < 0) fail("padding {} removes more than size {}", describe(pad), x.sizes[dim].hint());
  }
  const Expr fill = checked_scalar(b, a["value"], x.dtype);
  const Sizes strides = equal(cropped.sizes, sizes) ? preserved_strides(cropped) : suggested_strides(x, sizes);
  return b.map(x.dtype, {sizes, strides}, [&](Index i) {
    Expr inside = boolean(true);
    for (int dim = 0; dim < x.rank(); ++dim) {
      i[dim] = i[dim] - before[dim];
      inside = inside & in_range(i[dim], x.sizes[dim]);
    }
    return select(inside, b.load(x, i, inside), fill);
  });
}

Arg flip(Builder& b, const Args& a) {
  const TensorRef& x = a.self();
  const std::vector<bool> flipped = dim_flags(a["dims"], x.rank());
  return b.map(x.dtype, {x.sizes, preserved_strides(x)}, [&](Index i) {
    for (int dim = 0; dim < x.rank(); ++dim) {
      if (flipped[dim]) i[dim] = x.sizes[dim] - 1 - i[dim];
    }
    return b.load(x, i);
  });
}

Arg repeat(Builder& b, const Args& a) {
  TensorRef x = a.self();
  Sizes sizes = a["repeats"].syms();
  if (std::ssize(sizes) < x.rank()) fail("expected at least {} repeats, but got {}", x.rank(), sizes.size());
  while (x.rank() < std::ssize(sizes)) x = unsqueeze(b, x, 0);
  for (int dim = 0; dim < x.rank(); ++dim) sizes[dim] = sizes[dim] * x.sizes[dim];
  return b.map(x.dtype, {sizes}, [&](Index i) {
    for (int dim = 0; dim < x.rank(); ++dim) i[dim] = i[dim] % x.sizes[dim];
    return b.load(x, i);
  });
}

OpBody triangle(bool upper) {
  return [upper](Builder& b, const Args& a) -> Arg {
    const TensorRef& x = a.self();
    if (x.rank() < 2) fail("expected at least 2 dimensions, but got {}", x.rank());
    return b.map(x.dtype, {x.sizes}, [&](const Index& i) {
      const Sym above = i[x.rank() - 1] - i[x.rank() - 2] - a["diagonal"].sym();
      return select(nonnegative(upper ? above : -above), b.load(x, i), 0);
    });
  };
}

}  // namespace

void define_concatenation_ops(OpTable& table) {
  table.define("cat(Tensor[] tensors, int dim=0)",
               [](Builder& b, const Args& a) -> Arg { return cat(b, a["tensors"].tensors(), a["dim"]); });
  table.define("stack(Tensor[] tensors, int dim=0)", [](Builder& b, const Args& a) -> Arg {
    std::vector<TensorRef> pieces = a["tensors"].tensors();
    for (TensorRef& piece : pieces) {
      const Sizes& first = a["tensors"].list().front().tensor().sizes;
      if (!equal(piece.sizes, first)) fail("sizes {} and {} must be equal", describe(first), describe(piece.sizes));
      piece = unsqueeze(b, piece, wrap_dim(a["dim"], piece.rank() + 1));
    }
    return cat(b, std::move(pieces), a["dim"]);
  });
  table.define("constant_pad_nd(Tensor self, SymInt[] pad, Scalar value=0)", pad_with_constant);
  table.define("flip(Tensor self, int[] dims)", flip);
  table.define("repeat(Tensor self, SymInt[] repeats)", repeat);
  table.define_with_inplace("tril(Tensor self, SymInt diagonal=0)", triangle(false));
  table.define_with_inplace("triu(Tensor self, SymInt diagonal=0)", triangle(true));
}

}  // namespace tiercel
