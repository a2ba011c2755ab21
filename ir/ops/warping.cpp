// Sampling an image at the places that a grid names, and the grid of an affine map.
#include <cmath>

#include "ir/ops/composite/terms.h"

namespace tiercel {
namespace {

enum class Interpolation { Linear, Nearest, Cubic };
enum class Padding { Zeros, Border, Reflection };

// `slope` is how fast the value changes with the grid's number.
struct Coordinate {
  Expr value, slope;
};

// One of the pixels along an axis that a sample is made from. Its place is -1 outside the image.
struct Tap {
  Expr place, weight, slope;
};

// Eager has a vector kernel for planes and a scalar one for volumes. They round differently, which decides the nearest
// pixel, and they differ on a coordinate that is not finite.
struct ImageAxis {
  Sym size;
  Interpolation interpolation;
  Padding padding;
  bool align_corners, is_of_plane;
  DType type;

  Expr real(const Sym& count) const { return cast(position(count), type); }

  Coordinate in_pixels(const Expr& x) const {
    const Expr half = real(align_corners ? size - 1 : size) / 2;
    if (align_corners) return {(x + 1) * half, half};
    return {is_of_plane ? fma(x + 1, half, -0.5) : ((x + 1) * real(size) - 1) / 2, half};
  }

  Coordinate reflected(const Coordinate& x) const {
    if (align_corners && size == 1) return {constant(type, 0), constant(type, 0)};
    const Expr edge = constant(type, align_corners ? 0 : -0.5);
    const Expr span = real(align_corners ? size - 1 : size), period = span * 2, distance = abs(x.value - edge);
    const Expr rest = is_of_plane ? fma(-trunc(distance / period), period, distance) : distance % period;
    const Expr is_going_back = is_of_plane ? rest > span : rest >= span;
    return {select(is_going_back, period - rest, rest) + edge,
            select(is_going_back ^ (x.value < edge), -x.slope, x.slope)};
  }

  Coordinate padded(Coordinate x) const {
    if (padding == Padding::Zeros) return x;
    if (padding == Padding::Reflection) x = reflected(x);
    const Expr last = real(size - 1);
    return {select(is_nan(x.value), is_of_plane ? constant(type, 0) : last, minimum(maximum(x.value, 0), last)),
            select((x.value <= 0) | (x.value >= last), 0, x.slope)};
  }

  Expr place_of(const Expr& pixel) const {
    return cast(select((pixel >= 0) & (pixel < real(size)), pixel, -1), DType::Int32);
  }

  std::vector<Tap> cubic_taps(const Coordinate& x) const {
    const Expr left = floor(x.value), t = x.value - left;
    std::vector<Tap> taps;
    // Keys' cubic convolution kernel, with a = -0.75.
    for (const int step : {-1, 0, 1, 2}) {
      const Expr d = step <= 0 ? t - step : step - t;
      const bool is_near = step == 0 || step == 1;
      const Expr weight = is_near ? fma(fma(d, 1.25, -2.25) * d, d, 1) : fma(fma(fma(d, -0.75, 3.75), d, -6), d, 3);
      const Expr slope = (is_near ? fma(d, 3.75, -4.5) * d : fma(fma(d, -2.25, 7.5), d, -6)) * x.slope;
      taps.push_back({place_of(padded({left + step, x.slope}).value), weight, step <= 0 ? slope : -slope});
    }
    return taps;
  }

  std::vector<Tap> taps(const Expr& given) const {
    if (interpolation == Interpolation::Cubic) return cubic_taps(in_pixels(given));
    const auto [x, slope] = padded(in_pixels(given));
    if (interpolation == Interpolation::Nearest)
      return {Tap{place_of(apply(ScalarOp::Round, {x})), constant(type, 1), constant(type, 0)}};
    const Expr left = floor(x);
    return {Tap{place_of(left), 1 - (x - left), -slope}, Tap{place_of(left + 1), x - left, slope}};
  }
};

class Sampler {
 public:
  Sampler(Builder& b, const Args& a, int dims) : b_(b), x_(a["input"].tensor()), grid_(a["grid"].tensor()) {
    if (x_.rank() != dims + 2 || grid_.rank() != x_.rank() || grid_.sizes[0] != x_.sizes[0] ||
        grid_.sizes.back() != dims || Geometry{subrange(x_.sizes, 2, x_.rank())}.empty()) {
      fail("a grid of sizes {} cannot sample sizes {} in {} dimensions", describe(grid_.sizes), describe(x_.sizes),
           dims);
    }
    b.require_libraries();
    const int64_t interpolation = a["interpolation_mode"].integer(), padding = a["padding_mode"].integer();
    if (interpolation < 0 || interpolation > (dims == 2 ? 2 : 1) || padding < 0 || padding > 2)
      throw Unsupported("an unknown mode of sampling");
    if (x_.empty() || grid_.empty()) {
      if (!is_float(x_.dtype) || x_.dtype != grid_.dtype) throw Unsupported("sampling nothing, in odd dtypes");
    }
    require_float(x_);
    require_same_dtype(x_, grid_);
    if (is_half(x_.dtype) && !b.device().is_gpu()) throw Unsupported("the CPU rounds each step to 16 bits");
    samples_ = without(grid_.sizes, dims + 1);
    for (int d = 0; d < dims; ++d) {
      if (x_.sizes[d + 2] > kSmallIndex) throw Unsupported("an image whose pixels a float32 cannot count");
      add_axis({x_.sizes[d + 2], static_cast<Interpolation>(interpolation), static_cast<Padding>(padding),
                a["align_corners"].flag(), dims == 2, type()});
    }
  }

  TensorRef sample() const {
    return b_.map(x_.dtype, {result_sizes()}, [&](const Index& i) { return blend(without(i, 1), i[1], -1); });
  }

  // The sums have their channels last, so that one pixel's are added as a vector.
  TensorRef image_gradient(const TensorRef& g) const {
    const TensorRef sums = zeros(b_, type(), {x_.sizes, channels_last_strides(x_.sizes)});
    for (const Index& corner : corners()) {
      b_.scatter(sums, concatenated(samples_, {x_.sizes[1]}), Combine::Sum, [&](const Index& i) {
        const Index sample = subrange(i, 0, x_.rank() - 1);
        const Pixel pixel = pixel_at(sample, i.back(), corner, -1);
        return Builder::Update{pixel.where,
                               select(pixel.is_inside, b_.load(g, inserted(sample, 1, i.back())) * pixel.weight, 0)};
      });
    }
    return copy_of(b_, sums, x_.dtype);
  }

  TensorRef grid_gradient(const TensorRef& g) const {
    const int dims = x_.rank() - 2;
    if (corners().size() == 1) return zeros(b_, x_.dtype, {grid_.sizes});
    Arg::List parts;
    for (int d = dims - 1; d >= 0; --d) {
      parts.emplace_back(b_.reduce(
          Combine::Sum, x_.dtype, {samples_}, {x_.sizes[1]},
          [&](const Index& i, const Index& c) { return blend(i, c[0], d) * b_.load(g, inserted(i, 1, c[0])); }));
    }
    return copy_of(b_, aten(b_, "stack", {parts, whole(-1)}).tensor(), x_.dtype);
  }

  Sizes result_sizes() const { return inserted(samples_, 1, x_.sizes[1]); }

 private:
  // A Tap for every sample. Every channel reads these.
  struct Taps {
    TensorRef places, weights, slopes;
  };

  struct Pixel {
    Index where;
    Expr is_inside, weight;
  };

  DType type() const { return compute_type(x_.dtype); }

  // The grid names the last dimension first.
  void add_axis(const ImageAxis& axis) {
    const Sym column = x_.rank() - 3 - std::ssize(axes_);
    std::vector<Taps>& taps = axes_.emplace_back();
    for (size_t k = 0, count = axis.taps(constant(type(), 0)).size(); k < count; ++k) {
      const auto table = [&](DType dtype, Expr Tap::* part) {
        return b_.map(dtype, {samples_},
                      [&](const Index& i) { return axis.taps(b_.load(grid_, concatenated(i, {column})))[k].*part; });
      };
      taps.push_back({table(DType::Int32, &Tap::place), table(type(), &Tap::weight), table(type(), &Tap::slope)});
    }
  }

  // Each choice of one tap along every axis.
  std::vector<Index> corners() const {
    const Sizes counts(axes_.size(), std::ssize(axes_.front()));
    std::vector<Index> all;
    for (int64_t k = 0; k < product(counts).hint(); ++k) all.push_back(unflatten(k, counts));
    return all;
  }

  // With the weight differentiated along the axis `sloped`, if that is one.
  Pixel pixel_at(const Index& sample, const Sym& channel, const Index& corner, int sloped) const {
    Pixel pixel{{sample[0], channel}, boolean(true), constant(type(), 1)};
    for (int d = 0; d < std::ssize(axes_); ++d) {
      const Taps& tap = axes_[d][corner[d].hint()];
      const Expr place = b_.load(tap.places, sample);
      pixel.where.push_back(as_index(cast(maximum(place, 0), DType::Int64), x_.sizes[d + 2]));
      pixel.is_inside = pixel.is_inside & (place >= 0);
      pixel.weight = pixel.weight * b_.load(d == sloped ? tap.slopes : tap.weights, sample);
    }
    return pixel;
  }

  Expr blend(const Index& sample, const Sym& channel, int sloped) const {
    Expr sum;
    for (const Index& corner : corners()) {
      const auto [where, is_inside, weight] = pixel_at(sample, channel, corner, sloped);
      const Expr value = select(is_inside, b_.load(x_, where), 0);
      // In a plane, a weight that is NaN spoils the sample even where its pixel is outside.
      const Expr factor = axes_.size() == 2 ? weight : select(is_inside, weight, 0);
      sum = sum ? fma(value, factor, sum) : value * factor;
    }
    return sum;
  }

  Builder& b_;
  const TensorRef &x_, &grid_;
  Sizes samples_;  // the batch, and the sides of the result
  std::vector<std::vector<Taps>> axes_;
};

OpBody sample_backward(int dims) {
  return [dims](Builder& b, const Args& a) -> Arg {
    const Sampler sampler(b, a, dims);
    const TensorRef& g = a.self();
    if (!equal(g.sizes, sampler.result_sizes()))
      fail(ErrorKind::Value, "the gradient must have sizes {}", describe(sampler.result_sizes()));
    require_same_dtype(g, a["input"].tensor());
    const Arg::List& wanted = a["output_mask"].list();
    if (wanted.size() != 2) fail("the mask must have 2 items");
    return Arg::List{wanted[0].flag() ? sampler.image_gradient(g) : Arg(), sampler.grid_gradient(g)};
  };
}

Arg affine_grid(Builder& b, const Args& a) {
  const TensorRef& theta = a.self();
  const Sizes sizes = a["size"].syms();
  const int dims = static_cast<int>(sizes.size()) - 2;
  if (dims != 2 && dims != 3) fail("the size must have 4 or 5 dimensions, but is {}", describe(sizes));
  if (!is_float(theta.dtype) || !equal(theta.sizes, Sizes{sizes[0], dims, dims + 1}) || Geometry{sizes}.empty())
    throw Unsupported("an empty grid, or anything but one matrix of floats for each image");
  std::vector<TensorRef> lines;
  for (int d = dims + 1; d >= 2; --d) {
    Arg line = sizes[d] == 1 ? zeros(b, theta.dtype, {{1}})
                             : aten(b, "linspace", {whole(-1), whole(1), whole(sizes[d]), Literal(theta.dtype)});
    if (!a["align_corners"].flag()) line = over(b, times(b, line, whole(sizes[d] - 1)), whole(sizes[d]));
    lines.push_back(line.tensor());
  }
  return b.map(theta.dtype, {concatenated(without(sizes, 1), {dims})}, [&](const Index& i) {
    const auto factor = [&](int k) { return b.load(theta, {i[0], i.back(), k}); };
    Expr sum = b.load(lines[0], {i[dims]}) * factor(0);
    for (int k = 1; k < dims; ++k) sum = fma(b.load(lines[k], {i[dims - k]}), factor(k), sum);
    return sum + factor(dims);
  });
}

}  // namespace

void define_warping_ops(OpTable& table) {
  const std::string arguments =
      "Tensor input, Tensor grid, int interpolation_mode, int padding_mode, bool align_corners";
  for (const int dims : {2, 3}) {
    table.define(fmt::format("grid_sampler_{}d({})", dims, arguments),
                 [dims](Builder& b, const Args& a) -> Arg { return Sampler(b, a, dims).sample(); });
    table.define(fmt::format("grid_sampler_{}d_backward(Tensor grad_output, {}, bool[2] output_mask)", dims, arguments),
                 sample_backward(dims));
  }
  table.define(fmt::format("grid_sampler({})", arguments),
               [](Builder& b, const Args& a) -> Arg { return Sampler(b, a, a.self().rank() == 4 ? 2 : 3).sample(); });
  table.define("affine_grid_generator(Tensor theta, SymInt[] size, bool align_corners)", affine_grid);
}

}  // namespace tiercel
