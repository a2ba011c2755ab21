// Ops that put one tensor's elements in new places.
#include "ir/ops/families.h"
#include "ir/ops/shapes.h"

namespace tiercel {
namespace {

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

// Kernels divide indices in float64, which is too short for some shifts. `max` changes nothing, but keeps the next
// remainder from being simplified to one of the whole shift.
Sym reduced(const Sym& shift, const Sym& size) {
  return shift.is_constant() && std::abs(shift.constant_term() / 2) < INT32_MAX ? shift % size : max(shift % size, 0);
}

Arg roll(Builder& b, const Args& a) {
  const Sizes shifts = a["shifts"].syms();
  const std::vector<int64_t> dims = a["dims"].integers();
  if (shifts.size() != std::max<size_t>(dims.size(), 1))
    fail("there are {} shifts for {} dimensions", shifts.size(), dims.size());
  const TensorRef x = dims.empty() ? reshape(b, a.self(), {a.self().numel()}) : a.self();
  if (x.rank() == 0) fail(ErrorKind::Index, "a 0-d tensor has no dimensions");
  Sizes total(x.rank());
  bool channels_last = suggests_channels_last(x);
  for (size_t k = 0; k < shifts.size(); ++k) {
    const int dim = dims.empty() ? 0 : wrap_dim(dims[k], x.rank());
    total[dim] = total[dim] + shifts[k];
    // Eager joins two pieces, and an empty one makes the result contiguous.
    channels_last = channels_last && shifts[k] % x.sizes[dim] != 0;
  }
  const TensorRef rolled =
      b.map(x.dtype, {x.sizes, channels_last ? channels_last_strides(x.sizes) : Sizes{}}, [&](Index i) {
        const Sym place = i.back() - reduced(total.back(), x.sizes.back());
        for (int dim = 0; dim < x.rank(); ++dim) i[dim] = (i[dim] - reduced(total[dim], x.sizes[dim])) % x.sizes[dim];
        if (!x.strides.back().is(1) || total.back().is(0) || !total.back().is_constant() ||
            !x.sizes.back().is_constant())
          return b.load(x, i);
        // Two runs of neighbours are quicker to load than one that wraps.
        const Expr wraps = nonnegative(-1 - place);
        const int last = x.rank() - 1;
        return select(wraps, b.load(x, with(i, last, place + x.sizes[last]), wraps),
                      b.load(x, with(i, last, place), nonnegative(place)));
      });
  return dims.empty() ? reshape(b, rolled, a.self().sizes) : rolled;
}

Arg rotate(Builder& b, const Args& a) {
  const TensorRef& x = a.self();
  if (a["dims"].syms().size() != 2 || x.rank() < 2) fail("a rotation needs two dimensions");
  dim_flags(a["dims"], x.rank());
  const Arg::List& dims = a["dims"].list();
  const int64_t turns = a["k"].integer() & 3;
  if (turns == 0) return copy_of(b, x, x.dtype);
  const Arg flipped = invoke(b, "aten.flip.default", {x, turns == 2 ? dims : Arg::List{dims[turns == 1 ? 1 : 0]}});
  return turns == 2 ? flipped : invoke(b, "aten.transpose.int", {flipped, dims[0], dims[1]});
}

Arg embed_diagonal(Builder& b, const Args& a) {
  const TensorRef& x = a.self();
  if (x.rank() == 0) fail(ErrorKind::Index, "a 0-d tensor has no dimensions");
  const int first = wrap_dim(a["dim1"], x.rank() + 1);
  const int second = wrap_dim(a["dim2"], x.rank() + 1);
  if (first == second) fail("the two dimensions must differ");
  const Sym side = x.sizes.back() + max(a["offset"].integer(), -Sym(a["offset"].integer()));
  TensorRef result = zeros(b, x.dtype,
                           {inserted(inserted(without(x.sizes, x.rank() - 1), std::min(first, second), side),
                                     std::max(first, second), side)});
  b.assign(invoke(b, "aten.diagonal.default", {result, a["offset"], Sym(first), Sym(second)}).tensor(),
           [&](const Index& i) { return b.load(x, i); });
  return result;
}

// Between [C * r * r, H, W] and [C, H * r, W * r].
OpBody shuffle_pixels(bool spreads) {
  return [spreads](Builder& b, const Args& a) -> Arg {
    const TensorRef& x = a.self();
    const int64_t r = a.at(1).integer();
    const int c = x.rank() - 3;
    if (c < 0 || r <= 0 || (spreads ? x.sizes[c] % (Sym(r) * r) != 0 : x.sizes[c + 1] % r + x.sizes[c + 2] % r != 0)) {
      fail("sizes {} cannot be rearranged by a factor of {}", describe(x.sizes), r);
    }
    const auto scaled = [&](const Sym& size, bool grows) { return grows ? size * r : size / r; };
    const Sizes sizes =
        concatenated(subrange(x.sizes, 0, c), {scaled(scaled(x.sizes[c], !spreads), !spreads),
                                               scaled(x.sizes[c + 1], spreads), scaled(x.sizes[c + 2], spreads)});
    return b.map(x.dtype, {sizes, suggested_strides(x, sizes)}, [&](const Index& i) {
      const Sym &channel = i[c], &row = i[c + 1], &column = i[c + 2];
      const Index source = spreads ? Index{(channel * r + row % r) * r + column % r, row / r, column / r}
                                   : Index{channel / (Sym(r) * r), row * r + channel / r % r, column * r + channel % r};
      return b.load(x, concatenated(subrange(i, 0, c), source));
    });
  };
}

Arg shuffle_channels(Builder& b, const Args& a) {
  const TensorRef& x = a.self();
  const int64_t groups = a["groups"].integer();
  if (x.rank() < 3 || groups <= 0 || x.sizes[1] % groups != 0)
    fail("the channels of sizes {} do not divide into {} groups", describe(x.sizes), groups);
  return b.map(x.dtype, {x.sizes, suggested_strides(x, x.sizes)}, [&](const Index& i) {
    return b.load(x, with(i, 1, i[1] % groups * (x.sizes[1] / groups) + i[1] / groups));
  });
}

// The windows of an image that is padded already: [..., C, window rows, window columns, rows, columns].
TensorRef patches_of(Builder& b, const TensorRef& image, const Args& a) {
  const int row = image.rank() - 2;
  Geometry patches{subrange(image.sizes, 0, row), subrange(image.strides, 0, row)};
  Geometry places;
  for (int d = 0; d < 2; ++d) {
    const auto setting = [&](const char* name) {
      if (a[name].syms(2).size() != 2 || a[name].syms(2)[d] < 1) fail("{} must be 2 positive values", name);
      return a[name].syms(2)[d];
    };
    patches.sizes.push_back(setting("kernel_size"));
    patches.strides.push_back(image.strides[row + d] * setting("dilation"));
    places.sizes.push_back(
        (image.sizes[row + d] - 1 - (setting("kernel_size") - 1) * setting("dilation")) / setting("stride") + 1);
    places.strides.push_back(image.strides[row + d] * setting("stride"));
    if (places.sizes.back() < 1) fail("the window does not fit padded sizes {}", describe(image.sizes));
  }
  return b.view(image, {concatenated(patches.sizes, places.sizes), concatenated(patches.strides, places.strides)}, 0);
}

Arg::List padding_of(const Args& a) {
  const Sizes widths = a["padding"].syms(2);
  if (widths.size() != 2 || widths[0] < 0 || widths[1] < 0) fail("padding must be 2 values of at least 0");
  return {widths[1], widths[1], widths[0], widths[0]};
}

Sizes columns_of(const TensorRef& patches) {
  const int c = patches.rank() - 5;
  return concatenated(subrange(patches.sizes, 0, c),
                      {product(subrange(patches.sizes, c, c + 3)), patches.sizes[c + 3] * patches.sizes[c + 4]});
}

Arg image_to_columns(Builder& b, const Args& a) {
  if (a.self().rank() != 3 && a.self().rank() != 4) fail("expected 3 or 4 dimensions, but got {}", a.self().rank());
  if (a.self().dtype != DType::Bool) require_float(a.self());
  const TensorRef patches =
      patches_of(b, invoke(b, "aten.constant_pad_nd.default", {a.at(0), padding_of(a)}).tensor(), a);
  return reshape(b, copy_of(b, patches, patches.dtype), columns_of(patches));
}

Arg columns_to_image(Builder& b, const Args& a) {
  const TensorRef& x = a.self();
  const Sizes plane = a["output_size"].syms(2);
  const Sym window = product(a["kernel_size"].syms(2));
  if ((x.rank() != 2 && x.rank() != 3) || plane.size() != 2 || window < 1)
    fail("sizes {} cannot be folded into {}", describe(x.sizes), describe(plane));
  if (x.dtype != DType::Bool) require_float(x);
  const Arg::List pad = padding_of(a);
  const int c = x.rank() - 2;
  const TensorRef image =
      zeros(b, x.dtype,
            {concatenated(subrange(x.sizes, 0, c),
                          {x.sizes[c] / window, plane[0] + pad[2].sym() * 2, plane[1] + pad[0].sym() * 2})});
  const TensorRef patches = patches_of(b, image, a);
  require_sizes("the input", x, columns_of(patches));
  const TensorRef values = reshape(b, x, patches.sizes);
  b.scatter(reshape(b, image, {image.numel()}), patches.sizes, Combine::Sum,
            [&](const Index& i) { return Builder::Update{{dot(i, patches.strides)}, b.load(values, i)}; });
  return copy_of(b, narrow(b, narrow(b, image, c + 1, pad[2].sym(), plane[0]), c + 2, pad[0].sym(), plane[1]), x.dtype);
}

}  // namespace

void define_rearrangement_ops(OpTable& table) {
  table.define("flip(Tensor self, int[] dims)", flip);
  table.define("repeat(Tensor self, SymInt[] repeats)", repeat);
  table.define_with_inplace("tril(Tensor self, SymInt diagonal=0)", triangle(false));
  table.define_with_inplace("triu(Tensor self, SymInt diagonal=0)", triangle(true));
  table.define("roll(Tensor self, SymInt[1] shifts, int[1] dims=[])", roll);
  table.define("rot90(Tensor self, int k=1, int[] dims=[0,1])", rotate);
  table.define("diag_embed(Tensor self, int offset=0, int dim1=-2, int dim2=-1)", embed_diagonal);
  table.define("pixel_shuffle(Tensor self, int upscale_factor)", shuffle_pixels(true));
  table.define("pixel_unshuffle(Tensor self, int downscale_factor)", shuffle_pixels(false));
  table.define("channel_shuffle(Tensor self, SymInt groups)", shuffle_channels);
  const std::string window = "int[2] kernel_size, int[2] dilation, int[2] padding, int[2] stride)";
  table.define("im2col(Tensor self, " + window, image_to_columns);
  table.define("col2im(Tensor self, SymInt[2] output_size, " + window, columns_to_image);
}

}  // namespace tiercel
