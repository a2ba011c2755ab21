// The three transforms that all of torch.fft comes to.
#include <algorithm>
#include <cmath>

#include "ir/ops/complex/parts.h"
#include "ir/ops/families.h"
#include "ir/ops/fourier/transform.h"
#include "ir/ops/shapes.h"

namespace tiercel {
namespace {

// Its tables count turns in float64.
constexpr int64_t kLongestTransform = int64_t{1} << 30;

std::vector<int> dims_of(const Args& a) {
  const TensorRef& x = a.self();
  if (x.empty()) throw Unsupported("a transform of no elements");
  dim_flags(a["dim"], x.rank());
  std::vector<int> dims;
  for (const int64_t dim : a["dim"].integers()) {
    if (dim < 0 || dim >= x.rank()) throw Unsupported("a transformed dimension that is counted from the end");
    dims.push_back(static_cast<int>(dim));
  }
  return dims;
}

void sort_by_stride(const Geometry& x, std::span<int> dims) {
  std::ranges::stable_sort(dims, [&](int p, int q) { return static_cast<bool>(x.strides[p] > x.strides[q]); });
}

// Eager's result has the batch outermost, in the operand's order, and then the transformed dimensions as they are
// given.
std::vector<int> order_of_result(const Geometry& x, const std::vector<int>& dims) {
  std::vector<int> order = row_major_order(x.rank());
  std::erase_if(order, [&](int dim) { return std::ranges::count(dims, dim) > 0; });
  sort_by_stride(x, order);
  order.insert(order.end(), dims.begin(), dims.end());
  return order;
}

Planes planes_of(Builder& b, const TensorRef& z) { return {part_of(b, z, Part::Real), part_of(b, z, Part::Imaginary)}; }

int64_t length_of(const Builder& b, const Sym& size) {
  if (!size.is_constant() && b.setting().leans_on_host) throw Unsupported("each length would be compiled anew");
  if (size > kLongestTransform) throw Unsupported("a transform this long");
  return size.pin();
}

Planes run(Builder& b, const Args& a, const Planes& x, Transform how) {
  b.require_libraries();
  const int64_t normalization = a["normalization"].integer();
  if (normalization < 0 || normalization > 2) fail("there is no normalization {}", normalization);
  how.scale = std::pow(static_cast<double>(how.length), -0.5 * static_cast<double>(normalization));
  return transform(b, x, how);
}

// The innermost goes first, since a transform along it reads any layout at no cost.
Planes along_each(Builder& b, const Args& a, Planes x, std::span<const int> dims, const std::vector<int>& order,
                  bool is_inverse) {
  for (auto dim = dims.rbegin(); dim != dims.rend(); ++dim) {
    const int64_t length = length_of(b, x.real.sizes[*dim]);
    x = run(b, a, x, {.dim = *dim, .length = length, .kept = length, .is_inverse = is_inverse, .order = order});
  }
  return x;
}

// The bins of a real signal that are their own conjugates.
Expr is_real_bin(const Sym& bin, int64_t length) {
  return length % 2 == 0 ? in_range(bin, 1) | in_range(bin - length / 2, 1) : in_range(bin, 1);
}

Arg complex_to_complex(Builder& b, const Args& a) {
  const TensorRef& x = a.self();
  if (!is_complex(x.dtype)) fail("expected a complex tensor, but got {}", a.at(0).describe());
  std::vector<int> dims = dims_of(a);
  if (dims.empty()) return copy_of(b, x, x.dtype, preserved_strides(x));
  sort_by_stride(x, dims);
  const std::vector<int> order = order_of_result(x, dims);
  const Planes y = along_each(b, a, planes_of(b, x), dims, order, !a["forward"].flag());
  return b.map_complex(x.dtype, {x.sizes, dense_strides(x.sizes, order)}, [&](const Index& i) { return y.load(b, i); });
}

Arg real_to_complex(Builder& b, const Args& a) {
  const TensorRef& x = a.self();
  require_float(x);
  if (is_half(x.dtype)) throw Unsupported("complex numbers of 16-bit floats");
  std::vector<int> dims = dims_of(a);
  if (dims.empty()) fail("it must transform at least one dimension");
  const std::span<int> others = std::span(dims).first(dims.size() - 1);
  sort_by_stride(x, others);
  const std::vector<int> order = order_of_result(x, dims);
  const int64_t length = length_of(b, x.sizes[dims.back()]);
  const int64_t kept = a["onesided"].flag() ? length / 2 + 1 : length;
  const Planes y = along_each(
      b, a, run(b, a, {x}, {.dim = dims.back(), .length = length, .kept = kept, .order = order}), others, order, false);
  const Sizes& sizes = y.real.sizes;
  return b.map_complex(complex_type(x.dtype), {sizes, dense_strides(sizes, order)}, [&](const Index& i) {
    // A rounding error there would turn an angle of pi into -pi.
    Expr is_real = boolean(true);
    for (const int dim : dims) is_real = is_real & is_real_bin(i[dim], x.sizes[dim].pin());
    const Complex z = y.load(b, i);
    return Complex{z.real, select(is_real, 0, z.imag)};
  });
}

// The bins that are left out would add as much to the real part as their conjugates do, and cancel the imaginary part.
Arg complex_to_real(Builder& b, const Args& a) {
  const TensorRef& x = a.self();
  if (!is_complex(x.dtype)) fail("expected a complex tensor, but got {}", a.at(0).describe());
  std::vector<int> dims = dims_of(a);
  if (dims.empty()) fail("it must transform at least one dimension");
  const int dim = dims.back();
  const int64_t length = length_of(b, a["last_dim_size"].sym());
  if (length < 1 || x.sizes[dim] < length / 2 + 1) throw Unsupported("too few bins for the length of the result");
  dims.pop_back();
  sort_by_stride(x, dims);
  // Eager transforms the other dimensions first, and its result follows the layout of that.
  const Geometry between =
      dims.empty() ? Geometry(x) : Geometry{x.sizes, dense_strides(x.sizes, order_of_result(x, dims))};
  const std::vector<int> order = order_of_result(between, {dim});
  const Planes half = along_each(b, a, planes_of(b, narrow(b, x, dim, 0, length / 2 + 1)), dims, order, true);
  const Sizes& bins = half.real.sizes;
  const Planes doubled = map_planes(b, real_type(x.dtype), {bins, dense_strides(bins, order)}, [&](const Index& i) {
    const Complex z = half.load(b, i);
    const Expr is_real = is_real_bin(i[dim], length);
    return Complex{select(is_real, z.real, z.real * 2), select(is_real, 0, z.imag * 2)};
  });
  const TensorRef y =
      run(b, a, doubled,
          {.dim = dim, .length = length, .kept = length, .is_inverse = true, .keeps_only_real = true, .order = order})
          .real;
  return b.covers_storage(y) ? y : copy_of(b, y, y.dtype, dense_strides(y.sizes, order));
}

}  // namespace

void define_fft_ops(OpTable& table) {
  table.define("_fft_c2c(Tensor self, SymInt[] dim, int normalization, bool forward)", complex_to_complex);
  table.define("_fft_r2c(Tensor self, int[] dim, int normalization, bool onesided)", real_to_complex);
  table.define("_fft_c2r(Tensor self, int[] dim, int normalization, SymInt last_dim_size)", complex_to_real);
  table.admit_complex({"_fft_c2c", "_fft_c2r"});
}

}  // namespace tiercel
