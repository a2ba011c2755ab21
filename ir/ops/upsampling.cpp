// Resizing by the nearest element or by linear or cubic interpolation, in one to three dimensions, and the backward
// ops. Each works along one dimension at a time.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "ir/ops/families.h"
#include "ir/ops/rounding.h"
#include "ir/ops/shapes.h"

namespace tiercel {
namespace {

enum class Mode { Nearest, NearestExact, Linear, Cubic };

struct Tap {
  Sym place;
  Expr weight;
};

// Which inputs each output along one dimension is made from.
struct Resizing {
  Mode mode;
  Sym input, output;
  double scale;  // 0 if the sizes alone decide
  bool align_corners;
  DType type;
  bool has_shortcuts;    // whether eager takes equal or doubled sizes for a scale of 1 or 2
  bool is_fused = true;  // whether eager's kernel finds its places and weights with FMA

  Expr multiply_add(const Expr& x, const Expr& y, double z) const { return is_fused ? fma(x, y, z) : x * y + z; }
  Expr real(const Sym& count) const { return cast(position(count), type); }
  Sym clamped(const Expr& place) const {
    return as_index(minimum(maximum(cast(place, DType::Int64), 0), position(input - 1)), input);
  }

  Expr step() const {
    if (align_corners) return output > 1 ? real(input - 1) / real(output - 1) : constant(type, 0);
    return scale > 0 ? constant(type, 1 / scale) : real(input) / real(output);
  }

  // How often each input is repeated, if that is all. A power of two rounds nothing, so whole numbers give the places.
  std::optional<int64_t> repeats() const {
    if (mode != Mode::Nearest && mode != Mode::NearestExact) return std::nullopt;
    const auto ratio = static_cast<uint64_t>(output.hint() / input.hint());
    const auto factor = static_cast<int64_t>(ratio);
    const bool is_trusted = scale == 0 || scale == static_cast<double>(factor) || (has_shortcuts && factor <= 2);
    return std::has_single_bit(ratio) && is_trusted && output == input * factor ? std::optional(factor) : std::nullopt;
  }

  Sym nearest(const Sym& o) const {
    if (const std::optional<int64_t> factor = repeats()) return o / *factor;
    return clamped(floor((mode == Mode::NearestExact ? real(o) + 0.5 : real(o)) * step()));
  }

  std::vector<Tap> taps(const Sym& o) const {
    const Expr one = constant(type, 1);
    if (mode == Mode::Nearest || mode == Mode::NearestExact) return {{nearest(o), one}};
    if (mode == Mode::Linear && has_shortcuts && input == output) return {{o, one}, {o, constant(type, 0)}};
    Expr center = align_corners ? step() * real(o) : multiply_add(step(), real(o) + 0.5, -0.5);
    if (mode == Mode::Linear) center = maximum(center, 0);
    const Expr left = minimum(floor(center), real(input - 1));
    const Expr t = minimum(maximum(center - left, 0), 1);
    if (mode == Mode::Linear) return {{clamped(left), 1 - t}, {clamped(left + 1), t}};
    // Keys' cubic convolution kernel, with a = -0.75.
    const auto near = [](const Expr& d) { return (1.25 * d - 2.25) * d * d + 1; };
    const auto far = [&](const Expr& d) { return multiply_add(-0.75 * d + 3.75, d, -6) * d + 3; };
    return {{clamped(left - 1), far(t + 1)},
            {clamped(left), near(t)},
            {clamped(left + 1), near(1 - t)},
            {clamped(left + 2), far((1 - t) + 1)}};
  }
};

double scale_of(Builder& b, const Args& a, int d, int dims) {
  const Arg& given = a["scale_factors"].is_list()
                         ? a["scale_factors"].list().at(d)
                         : a[dims == 1 ? "scales" : std::string("scales_") + "dhw"[3 - dims + d]];
  return given.is_none() ? 0 : std::max(b.pin(cast(given.number(), DType::Float64)), 0.0);
}

Sym scaled(Builder& b, const Sym& size, double scale) {
  if (scale < 0x1p30 && scale == std::floor(scale)) return size * static_cast<int64_t>(scale);
  int exponent = 0;
  if (std::frexp(scale, &exponent) == 0.5 && exponent > -30 && exponent <= 0)
    return size / (int64_t{1} << (1 - exponent));
  const Expr result = cast(position(size), DType::Float64) * scale;
  if (!b.holds(result < 0x1p62)) fail("a scale of {} is too large", scale);
  return rounded_down(b, result);
}

std::vector<Resizing> axes_of(Builder& b, const Args& a, Mode mode, int dims, const Sizes& input) {
  const TensorRef& x = a.self();
  const bool by_scale = a["output_size"].is_none();
  const size_t given = by_scale ? a["scale_factors"].list().size() : a["output_size"].syms(dims).size();
  if (x.rank() != dims + 2 || input.size() != x.sizes.size() || given != static_cast<size_t>(dims) ||
      (!by_scale && !a["scale_factors"].is_none())) {
    fail("expected {} dimensions, and either a size or a scale for each of the last {}", dims + 2, dims);
  }
  const bool is_nearest = mode == Mode::Nearest || mode == Mode::NearestExact;
  if (!is_float(x.dtype) && !(is_nearest && x.dtype == DType::UInt8)) throw Unsupported("interpolating integers");
  std::vector<Resizing> axes;
  Sym edges = 0;
  for (int d = 0; d < dims; ++d) {
    const double scale = scale_of(b, a, d, dims);
    const Sym output = by_scale ? scaled(b, input[d + 2], scale) : a["output_size"].syms(dims)[d];
    if (input[d + 2] < 1 || output < 1 || input[1] == 0)
      fail("sizes {} cannot be resized to {} along dimension {}", describe(input), output.hint(), d + 2);
    axes.push_back({mode, input[d + 2], output, scale, a["align_corners"].flag(),
                    x.dtype == DType::Float64 ? x.dtype : DType::Float32, mode == Mode::Linear});
    edges = edges + output;
  }
  // Eager has a second forward kernel, for many channels that lie last and for small images.
  const auto takes_second_kernel = [&] {
    return dims > 1 && ((is_channels_last(x) && x.sizes[1] > 3) || (dims == 2 && edges <= 128));
  };
  const bool is_backward = !a["input_size"].is_none();
  // A place that rounds the other way moves a result by far more than its last bit.
  for (Resizing& axis : axes) {
    if (mode == Mode::Cubic) axis.is_fused = !is_backward;
    if (mode == Mode::Linear) axis.is_fused = is_backward ? dims < 3 || !is_channels_last(x) : takes_second_kernel();
  }
  // For the nearest element the two differ only in float64, or with a scale that the sizes round.
  const auto may_differ = [&](const Resizing& axis) {
    return axis.type == DType::Float64 || axis.scale != std::floor(axis.scale);
  };
  if (is_nearest && std::ranges::any_of(axes, may_differ) && (is_backward || takes_second_kernel())) {
    for (Resizing& axis : axes) axis.type = DType::Float32, axis.has_shortcuts = mode == Mode::Nearest;
  }
  return axes;
}

OpBody forward(Mode mode, int dims) {
  return [=](Builder& b, const Args& a) -> Arg {
    const TensorRef& x = a.self();
    const std::vector<Resizing> axes = axes_of(b, a, mode, dims, x.sizes);
    TensorRef result = x;
    for (int dim = x.rank() - 1; dim >= 2; --dim) {
      const Sizes sizes = with(result.sizes, dim, axes[dim - 2].output);
      result =
          b.map(dim == 2 ? x.dtype : compute_type(x.dtype), {sizes, suggested_strides(x, sizes)}, [&](const Index& i) {
            Expr sum;
            for (const auto& [place, weight] : axes[dim - 2].taps(i[dim])) {
              const Expr value = b.load(result, with(i, dim, place));
              sum = sum ? fma(value, cast(weight, value->type), sum) : value * cast(weight, value->type);
            }
            return sum;
          });
    }
    return result;
  };
}

OpBody backward(Mode mode, int dims) {
  return [=](Builder& b, const Args& a) -> Arg {
    const TensorRef& gradient = a.self();
    require_float(gradient);
    const Sizes input = a["input_size"].syms();
    const std::vector<Resizing> axes = axes_of(b, a, mode, dims, input);
    require_sizes("the gradient", gradient, concatenated(subrange(input, 0, 2), a["output_size"].syms(dims)));
    TensorRef spread = gradient;
    for (int dim = 2; dim < gradient.rank(); ++dim) {
      const Resizing& axis = axes[dim - 2];
      const Sizes sizes = with(spread.sizes, dim, axis.input);
      const Geometry geometry{sizes, suggested_strides(gradient, sizes)};
      if (const std::optional<int64_t> factor = axis.repeats()) {
        spread = b.reduce(
            Combine::Sum, compute_type(gradient.dtype), geometry, {*factor},
            [&](const Index& i, const Index& k) { return b.load(spread, with(i, dim, i[dim] * *factor + k[0])); });
        continue;
      }
      const TensorRef sums = zeros(b, compute_type(gradient.dtype), geometry);
      for (size_t k = 0, count = axis.taps(0).size(); k < count; ++k) {
        b.scatter(sums, spread.sizes, Combine::Sum, [&](const Index& i) {
          const Tap tap = axis.taps(i[dim])[k];
          return Builder::Update{with(i, dim, tap.place), b.load(spread, i) * cast(tap.weight, sums.dtype)};
        });
      }
      spread = sums;
    }
    const bool follows_format = mode == Mode::Linear || (mode != Mode::Cubic && dims < 3);
    return copy_of(b, spread, gradient.dtype, follows_format ? suggested_strides(gradient, input) : Sizes{});
  };
}

void define_resizing(OpTable& table, std::string_view stem, Mode mode, int dims) {
  const std::string name = fmt::format("{}{}d", stem, dims);
  const std::string_view corners = mode == Mode::Linear || mode == Mode::Cubic ? "bool align_corners, " : "";
  constexpr std::array<std::string_view, 3> kScales = {
      "float? scales=None", "float? scales_h=None, float? scales_w=None",
      "float? scales_d=None, float? scales_h=None, float? scales_w=None"};
  table.define(fmt::format("{}(Tensor self, SymInt[{}] output_size, {}{})", name, dims, corners, kScales[dims - 1]),
               forward(mode, dims));
  table.define(fmt::format("{}.vec(Tensor input, SymInt[]? output_size, {}float[]? scale_factors)", name, corners),
               forward(mode, dims));
  table.define(fmt::format("{}_backward(Tensor grad_output, SymInt[{}] output_size, SymInt[{}] input_size, {}{})", name,
                           dims, dims + 2, corners, kScales[dims - 1]),
               backward(mode, dims));
}

}  // namespace

void define_upsampling_ops(OpTable& table) {
  for (const int dims : {1, 2, 3}) {
    define_resizing(table, "upsample_nearest", Mode::Nearest, dims);
    define_resizing(table, "_upsample_nearest_exact", Mode::NearestExact, dims);
  }
  define_resizing(table, "upsample_linear", Mode::Linear, 1);
  define_resizing(table, "upsample_bilinear", Mode::Linear, 2);
  define_resizing(table, "upsample_trilinear", Mode::Linear, 3);
  define_resizing(table, "upsample_bicubic", Mode::Cubic, 2);
}

}  // namespace tiercel
