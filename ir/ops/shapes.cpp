#include "ir/ops/shapes.h"

#include <algorithm>

namespace tiercel {

int wrap_dim(int64_t dim, int rank) {
  const int count = std::max(rank, 1);
  if (dim < -count || dim >= count) {
    fail(ErrorKind::Index, "dimension {} is out of range: expected it in [{}, {}]", dim, -count, count - 1);
  }
  return static_cast<int>(dim < 0 ? dim + count : dim);
}

int wrap_dim(const Arg& dim, int rank) { return wrap_dim(dim.integer(), rank); }

int axis_of(const Args& a) {
  if (a.self().rank() == 0) fail(ErrorKind::Index, "it cannot be applied to a 0-d tensor");
  return wrap_dim(a["dim"], a.self().rank());
}

std::vector<bool> dim_flags(const Arg& dims, int rank) {
  std::vector<bool> flags(std::max(rank, 1));
  for (const int64_t named : dims.integers()) {
    const int dim = wrap_dim(named, rank);
    if (flags[dim]) fail("dimension {} appears more than once", dim);
    flags[dim] = true;
  }
  flags.resize(rank);
  return flags;
}

Sizes with(Sizes values, int position, const Sym& value) {
  values.at(position) = value;
  return values;
}

Sizes without(Sizes values, int position) {
  values.erase(values.begin() + position);
  return values;
}

Sizes inserted(Sizes values, int position, const Sym& value) {
  values.insert(values.begin() + position, value);
  return values;
}

Sizes subrange(const Sizes& values, int begin, int end) { return {values.begin() + begin, values.begin() + end}; }

Sizes concatenated(Sizes a, const Sizes& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

Index broadcast_index(const TensorRef& x, const Index& index) {
  Index own(index.end() - x.rank(), index.end());
  for (int dim = 0; dim < x.rank(); ++dim) {
    if (x.sizes[dim].is(1)) own[dim] = 0;
  }
  return own;
}

Expr load_broadcast(const Builder& b, const TensorRef& x, const Index& index) {
  return b.load(x, broadcast_index(x, index));
}

TensorRef permute(Builder& b, const TensorRef& x, const std::vector<int>& order) {
  Geometry geometry;
  for (const int dim : order) {
    geometry.sizes.push_back(x.sizes[dim]);
    geometry.strides.push_back(x.strides[dim]);
  }
  return b.view(x, std::move(geometry), x.offset);
}

TensorRef transpose(Builder& b, const TensorRef& x, int first, int second) {
  std::vector<int> order = row_major_order(x.rank());
  if (first != second) std::swap(order[first], order[second]);
  return permute(b, x, order);
}

TensorRef unsqueeze(Builder& b, const TensorRef& x, int dim) {
  const Sym stride = dim == x.rank() ? Sym(1) : x.sizes[dim] * x.strides[dim];
  return b.view(x, {inserted(x.sizes, dim, 1), inserted(x.strides, dim, stride)}, x.offset);
}

TensorRef expand(Builder& b, const TensorRef& x, const Sizes& sizes) {
  const int added = static_cast<int>(sizes.size()) - x.rank();
  const auto reject = [&] { fail("sizes {} cannot be expanded to {}", describe(x.sizes), describe(sizes)); };
  if (added < 0) reject();
  Geometry geometry{sizes, Sizes(sizes.size())};
  for (int dim = geometry.rank() - 1; dim >= 0; --dim) {
    const bool is_new = dim < added;
    const Sym own = is_new ? Sym(1) : x.sizes[dim - added];
    if (sizes[dim] == -1 && is_new) reject();
    if (sizes[dim] == -1 || sizes[dim] == own) {
      geometry.sizes[dim] = own;
      if (!is_new) {
        geometry.strides[dim] = x.strides[dim - added];
      } else if (x.rank() > 0) {
        geometry.strides[dim] = geometry.sizes[dim + 1] * geometry.strides[dim + 1];
      }
    } else if (own != 1) {
      reject();
    }
  }
  return b.view(x, std::move(geometry), x.offset);
}

TensorRef narrow(Builder& b, const TensorRef& x, int dim, const Sym& start, const Sym& length) {
  return b.view(x, {with(x.sizes, dim, length), x.strides}, x.offset + start * x.strides[dim]);
}

TensorRef select(Builder& b, const TensorRef& x, int dim, const Sym& index) {
  return b.view(x, {without(x.sizes, dim), without(x.strides, dim)}, x.offset + index * x.strides[dim]);
}

TensorRef reshape(Builder& b, const TensorRef& x, const Sizes& sizes) {
  if (product(sizes) != x.numel()) fail("shape {} is invalid for {} elements", describe(sizes), x.numel().hint());
  if (std::optional<Sizes> strides = view_strides(x, sizes)) return b.view(x, {sizes, std::move(*strides)}, x.offset);
  return b.view(copy_of(b, x, x.dtype), {sizes, contiguous_strides(sizes)}, 0);
}

TensorRef move_dim(Builder& b, const TensorRef& x, int from, int to) {
  return b.view(
      x, {inserted(without(x.sizes, from), to, x.sizes[from]), inserted(without(x.strides, from), to, x.strides[from])},
      x.offset);
}

Index unflatten(const Sym& place, const Sizes& sizes) {
  Index coords;
  Sym outer = 0;
  for (const Sym& stride : contiguous_strides(sizes)) {
    const Sym steps = place / stride;
    coords.push_back(steps - outer * sizes[coords.size()]);
    outer = steps;
  }
  return coords;
}

int doublings_to(const Sym& size) {
  int count = 0;
  while (count < 63 && size > int64_t{1} << count) ++count;
  return count;
}

TensorRef filled(Builder& b, DType dtype, Geometry geometry, const Expr& value) {
  if (is_complex(dtype))
    return b.map_complex(dtype, geometry, [&](const Index&) { return Complex{value, constant(value->type, 0)}; });
  return b.map(dtype, std::move(geometry), [&](const Index&) { return value; });
}

TensorRef at_least_1d(Builder& b, const TensorRef& x) { return x.rank() == 0 ? unsqueeze(b, x, 0) : x; }

TensorRef copy_of(Builder& b, const TensorRef& x, DType dtype, Sizes strides) {
  if (is_complex(dtype))
    return b.map_complex(dtype, {x.sizes, std::move(strides)}, [&](const Index& i) { return b.load_complex(x, i); });
  return b.map(dtype, {x.sizes, std::move(strides)}, [&](const Index& i) {
    if (!is_complex(x.dtype)) return b.load(x, i);
    const Complex z = b.load_complex(x, i);
    return dtype == DType::Bool ? ne(z.real, 0) | ne(z.imag, 0) : z.real;
  });
}

void write_copy(Builder& b, const TensorRef& destination, const TensorRef& source) {
  if (!is_complex(destination.dtype) && !is_complex(source.dtype))
    return b.assign(destination, [&](const Index& i) { return b.load(source, i); });
  b.overwrite(destination, copy_of(b, source, destination.dtype, preserved_strides(destination)));
}

TensorRef convert(Builder& b, const TensorRef& x, DType dtype) {
  return x.dtype == dtype ? x : copy_of(b, x, dtype, preserved_strides(x));
}

Sizes format_strides(const Arg& format, const Geometry& like) {
  if (format.is_none() || format.text() == "preserve_format") return preserved_strides(like);
  if (format.text() == "contiguous_format") return contiguous_strides(like.sizes);
  if (!format.text().starts_with("channels_last")) fail(ErrorKind::Type, "{} is not a memory format", format.text());
  const int rank = format.text() == "channels_last" ? 4 : 5;
  if (like.rank() != rank) fail("{} needs {} dimensions, but got {}", format.text(), rank, like.rank());
  return channels_last_strides(like.sizes);
}

void require_plain_tensor_options(const Args& args) {
  if ((!args["layout"].is_none() && args["layout"].text() != "strided") || args["pin_memory"].flag())
    throw Unsupported("only strided, unpinned tensors are supported");
}

void require_float(const TensorRef& x) {
  if (!is_float(x.dtype)) fail("expected a floating-point tensor, but got {}", name_of(x.dtype));
}

void reject_half_on_cpu(const Builder& b, const TensorRef& x) {
  if (is_half(x.dtype) && !b.device().is_gpu()) fail("it is not defined for {} on the CPU", name_of(x.dtype));
}

void require_mask(const TensorRef& x) {
  if (x.dtype != DType::Bool) fail("the mask must be bool, but is {}", name_of(x.dtype));
}

void require_sizes(std::string_view name, const TensorRef& x, const Sizes& sizes) {
  if (!equal(x.sizes, sizes)) fail("{} must have sizes {}, but has {}", name, describe(sizes), describe(x.sizes));
}

void require_same_dtype(const TensorRef& x, const TensorRef& y) {
  if (x.dtype != y.dtype) fail("expected one dtype, but got {} and {}", name_of(x.dtype), name_of(y.dtype));
}

}  // namespace tiercel
