// Sampling an image at the places that a grid names, and the grid of an affine map.
#include <cmath>

#include "ir/ops/composite/terms.h"

namespace tiercel {
namespace {

// With this many, turning the image and the result round costs less than gathering each channel's pixels.
constexpr int64_t kManyChannels = 8;
// This few are sampled side by side in one loop, so their taps need no tables.
constexpr int64_t kFewChannels = 4;
// The places along three axes add up to a negative int32 if any of them is this.
constexpr int64_t kOutside = -(1 << 29);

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
    // Keys' cubic convolution kernel, with a = -0.75. It is fused where eager's is, since that decides the sign of a
    // tiny weight.
    for (const int step : {-1, 0, 1, 2}) {
      const Expr d = step <= 0 ? t - step : step - t;
      const bool is_near = step == 0 || step == 1;
      const Expr weight = is_near ? fma(fma(d, 1.25, -2.25) * d, d, 1) : (fma(d, -0.75, 3.75) * d - 6) * d + 3;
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

// A [batch, channels, places] tensor with the channels adjacent, and one more place that holds zeros. Since it is
// written in parts, no pass folds it back into its readers.
TensorRef with_channels_last(Builder& b, DType dtype, const Sizes& sizes, const Builder::Element& element) {
  const Sizes padded = with(sizes, 2, sizes[2] + 1);
  TensorRef all = b.uninitialized(dtype, {padded, dense_strides(padded, {0, 2, 1})});
  b.assign(narrow(b, all, 2, 0, sizes[2]), element);
  b.assign(narrow(b, all, 2, sizes[2], 1), [&](const Index&) { return constant(dtype, 0); });
  return all;
}

// Inside, the image's pixels are one dimension, and so are the samples.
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
    if (interpolation < 0 || interpolation > 2 || padding < 0 || padding > 2)
      throw Unsupported("an unknown mode of sampling");
    if ((x_.empty() || grid_.empty()) && (!is_float(x_.dtype) || x_.dtype != grid_.dtype))
      throw Unsupported("sampling nothing, in odd dtypes");
    require_float(x_);
    require_same_dtype(x_, grid_);
    if (is_half(x_.dtype) && !b.device().is_gpu()) throw Unsupported("the CPU rounds each step to 16 bits");
    const Sizes sides = subrange(x_.sizes, 2, x_.rank()), steps = contiguous_strides(sides);
    pixels_ = product(sides), samples_ = product(subrange(grid_.sizes, 1, dims + 1));
    is_brief_ = static_cast<Interpolation>(interpolation) != Interpolation::Cubic;
    const TensorRef grid = reshape(b, grid_, {x_.sizes[0], samples_, dims});
    for (int d = 0; d < dims; ++d) {
      if (sides[d] > kSmallIndex || pixels_ > -kOutside) throw Unsupported("an image with too many pixels to count");
      // The grid names the last dimension first.
      add_axis({sides[d], static_cast<Interpolation>(interpolation), static_cast<Padding>(padding),
                a["align_corners"].flag(), dims == 2, type()},
               select(b, grid, 2, dims - 1 - d), steps[d]);
    }
    image_ = flat(x_);
    has_channels_last_ =
        !b.device().is_gpu() && x_.sizes[1] >= kManyChannels && samples_ * std::ssize(corners()) >= pixels_ * 2;
    if (has_channels_last_) image_ = turned(image_);
  }

  Sizes result_sizes() const { return inserted(without(grid_.sizes, grid_.rank() - 1), 1, x_.sizes[1]); }

  TensorRef sample() const {
    const Sizes sizes = {x_.sizes[0], x_.sizes[1], samples_};
    const auto element = [&](const Index& i) { return blend(i, -1); };
    if (has_few_channels()) return reshape(b_, side_by_side(sizes, element), result_sizes());
    if (!has_channels_last_) return reshape(b_, b_.map(x_.dtype, {sizes}, element), result_sizes());
    const TensorRef blended = narrow(b_, with_channels_last(b_, x_.dtype, sizes, element), 2, 0, samples_);
    return reshape(b_, copy_of(b_, blended, x_.dtype), result_sizes());
  }

  // Those of the image, if that is wanted, and of the grid.
  Arg gradients(const TensorRef& given, bool wants_image) const {
    const TensorRef g = has_channels_last_ ? turned(flat(given)) : flat(given);
    return Arg::List{wants_image ? image_gradient(g) : Arg(), grid_gradient(g)};
  }

 private:
  // A Tap for each sample, with its place as a number of pixels.
  using Taps = std::function<Tap(const Index& sample)>;

  // Outside the image, its place is the last of the tensor that it is for.
  struct Pixel {
    Sym place;
    Expr is_inside, weight;
  };

  DType type() const { return compute_type(x_.dtype); }
  bool has_few_channels() const { return is_brief_ && x_.sizes[1].is_constant() && x_.sizes[1] <= kFewChannels; }
  TensorRef flat(const TensorRef& x) const {
    return reshape(b_, x, {x.sizes[0], x.sizes[1], product(subrange(x.sizes, 2, x.rank()))});
  }
  TensorRef turned(const TensorRef& x) const {
    return with_channels_last(b_, x.dtype, x.sizes, [&](const Index& i) { return b_.load(x, i); });
  }

  void add_axis(const ImageAxis& axis, const TensorRef& coordinates, const Sym& step) {
    std::vector<Taps>& taps = axes_.emplace_back();
    for (size_t k = 0, count = axis.taps(constant(type(), 0)).size(); k < count; ++k) {
      const Taps computed = [=, &b = b_](const Index& i) {
        Tap tap = axis.taps(b.load(coordinates, i))[k];
        tap.place = select(tap.place < 0, kOutside, tap.place * cast(position(step), DType::Int32));
        return tap;
      };
      taps.push_back(has_few_channels() ? computed : stored(computed, coordinates.sizes));
    }
  }

  Taps stored(const Taps& taps, const Sizes& sizes) const {
    const auto table = [&](DType dtype, Expr Tap::* part) {
      return b_.map(dtype, {sizes}, [&](const Index& i) { return taps(i).*part; });
    };
    return [&b = b_, places = table(DType::Int32, &Tap::place), weights = table(type(), &Tap::weight),
            slopes = table(type(), &Tap::slope)](const Index& i) {
      return Tap{b.load(places, i), b.load(weights, i), b.load(slopes, i)};
    };
  }

  // Each choice of one tap along every axis.
  std::vector<Index> corners() const {
    const Sizes counts(axes_.size(), std::ssize(axes_.front()));
    std::vector<Index> all;
    for (int64_t k = 0; k < product(counts).hint(); ++k) all.push_back(unflatten(k, counts));
    return all;
  }

  // For an element of the result. The weight is differentiated along the axis `sloped`, if that is one.
  Pixel pixel_at(const Index& i, const Index& corner, int sloped, const Sym& places) const {
    Expr place = constant(DType::Int32, 0), weight = constant(type(), 1);
    for (int d = 0; d < std::ssize(axes_); ++d) {
      const Tap tap = axes_[d][corner[d].hint()](without(i, 1));
      place = place + tap.place;
      weight = weight * (d == sloped ? tap.slope : tap.weight);
    }
    const Expr kept = select(place < 0, cast(position(places - 1), DType::Int32), place);
    return {as_index(cast(kept, DType::Int64), places), place >= 0, weight};
  }

  Expr blend(const Index& i, int sloped) const {
    Expr sum;
    for (const Index& corner : corners()) {
      const auto [place, is_inside, weight] = pixel_at(i, corner, sloped, image_.sizes[2]);
      const Expr value = select(is_inside | boolean(has_channels_last_), b_.load(image_, with(i, 2, place)), 0);
      // In a plane, a weight that is NaN spoils the sample even where its pixel is outside.
      const Expr factor = axes_.size() == 2 ? weight : select(is_inside, weight, 0);
      sum = sum ? fma(value, factor, sum) : value * factor;
    }
    return sum;
  }

  TensorRef side_by_side(const Sizes& sizes, const Builder::Element& element) const {
    std::vector<TensorRef> planes;
    planes.reserve(sizes[1].hint());
    for (int64_t c = 0; c < sizes[1].hint(); ++c)
      planes.push_back(
          b_.map(x_.dtype, {without(sizes, 1)}, [&](const Index& i) { return element(inserted(i, 1, c)); }));
    return b_.map(x_.dtype, {sizes}, [&](const Index& i) {
      Expr value = constant(x_.dtype, 0);
      for (int64_t c = 0; c < std::ssize(planes); ++c) {
        const Expr is_here = in_range(i[1] - c, 1);
        value = select(is_here, b_.load(planes[c], without(i, 1), is_here), value);
      }
      return value;
    });
  }

  TensorRef image_gradient(const TensorRef& g) const {
    const Sizes padded = {x_.sizes[0], x_.sizes[1], pixels_ + 1};
    const std::vector<int> order = has_channels_last_ ? std::vector{0, 2, 1} : std::vector{0, 1, 2};
    const TensorRef sums = zeros(b_, type(), {padded, dense_strides(padded, order)});
    const auto reordered = [&](const Index& i) { return Index{i[0], i[order[1]], i[order[2]]}; };
    for (const Index& corner : corners()) {
      const auto pixel = [&](const Index& i) { return pixel_at(inserted(i, 1, 0), corner, -1, pixels_ + 1); };
      const TensorRef places =
          b_.map(DType::Int64, {{x_.sizes[0], samples_}}, [&](const Index& i) { return position(pixel(i).place); });
      const TensorRef weights = b_.map(type(), places, [&](const Index& i) { return pixel(i).weight; });
      b_.scatter(sums, reordered(with(padded, 2, samples_)), Combine::Sum, [&](const Index& at) {
        const Index i = reordered(at), sample = without(i, 1);
        return Builder::Update{with(i, 2, as_index(b_.load(places, sample), pixels_ + 1)),
                               b_.load(g, i) * b_.load(weights, sample)};
      });
    }
    return reshape(b_, copy_of(b_, narrow(b_, sums, 2, 0, pixels_), x_.dtype), x_.sizes);
  }

  TensorRef grid_gradient(const TensorRef& g) const {
    if (corners().size() == 1) return zeros(b_, x_.dtype, {grid_.sizes});
    const Geometry each{{x_.sizes[0], samples_}};
    Arg::List parts;
    for (int d = x_.rank() - 3; d >= 0; --d) {
      parts.emplace_back(b_.reduce(Combine::Sum, x_.dtype, each, {x_.sizes[1]}, [&](const Index& i, const Index& c) {
        return blend(inserted(i, 1, c[0]), d) * b_.load(g, inserted(i, 1, c[0]));
      }));
    }
    return reshape(b_, aten(b_, "stack", {parts, whole(-1)}).tensor(), grid_.sizes);
  }

  Builder& b_;
  const TensorRef &x_, &grid_;
  Sym pixels_, samples_;
  TensorRef image_;
  bool has_channels_last_ = false;
  bool is_brief_ = true;  // whether a sample has few enough taps to be written out for each channel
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
    return sampler.gradients(g, wanted[0].flag());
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
