// Resizing with a filter that widens as the image shrinks, and its gradient. It works along one dimension at a time.
#include <cmath>
#include <numbers>

#include "ir/ops/composite/terms.h"

namespace tiercel {
namespace {

struct Filter {
  std::string_view name;
  int radius;
  Expr (*weight)(const Expr& distance);
};

Expr triangle(const Expr& d) { return 1 - d; }

// Keys' kernel, with a = -0.5.
Expr cubic(const Expr& d) {
  return select(d < 1, fma(fma(d, 1.5, -2.5) * d, d, 1), fma(fma(d - 5, d, 8), d, -4) * -0.5);
}

Expr lanczos(const Expr& d) {
  const auto sinc = [](const Expr& x) { return apply(ScalarOp::Sin, {x}) / x; };
  return select(eq(d, 0), 1, sinc(d * std::numbers::pi) * sinc(d * (std::numbers::pi / 3)));
}

// The inputs and the weights of each output along one dimension.
class Windows {
 public:
  Windows(Builder& b, const Args& a, const Filter& filter, int dim, const Sym& input, const Sym& output)
      : b_(b), input_(input) {
    const DType type = compute_type(a.self().dtype);
    const auto real = [&](const Sym& count) { return cast(position(count), type); };
    const auto wide = [](const Expr& x) { return cast(x, DType::Float64); };
    const Arg& given = a[dim == 2 ? "scales_h" : "scales_w"];
    const double scale = given.is_none() || a["align_corners"].flag() ? 0 : b.pin(wide(given.number()));
    Expr step = scale > 0 ? constant(type, 1 / scale) : real(input) / real(output);
    Sym reach = ceil_div(input * filter.radius, output);
    if (a["align_corners"].flag()) step = output > 1 ? real(input - 1) / real(output - 1) : constant(type, 0);
    if (a["align_corners"].flag()) reach = output > 1 ? ceil_div((input - 1) * filter.radius, output - 1) : 0;
    if (scale > 0) reach = static_cast<int64_t>(std::ceil(std::min(filter.radius / scale, 0x1p40)));
    width_ = min(max(reach, filter.radius) * 2 + 1, input);

    const Expr stretch = maximum(step, 1);
    const auto center = [&](const Sym& o) { return cast(wide(step) * (wide(position(o)) + 0.5), type); };
    const auto edge = [&](int side) {
      return b.map(DType::Int64, {{output}}, [&](const Index& i) {
        const Expr place = wide(center(i[0]) + stretch * (side * filter.radius)) + 0.5;
        // A tiny scale makes it NaN.
        return select(place > 0, minimum(place, wide(position(input))), 0);
      });
    };
    begins_ = edge(-1), ends_ = edge(1);
    const TensorRef raw = b.map(type, {{width_, output}}, [&](const Index& i) {
      const Expr offset = wide(cast(unclamped(i[1], i[0]), type) - center(i[1])) + 0.5;
      const Expr d = abs(cast(offset * wide(cast(1 / wide(stretch), type)), type));
      return select(holds(i[1], i[0]) & (d < filter.radius), filter.weight(d), 0);
    });
    const TensorRef sums = b.reduce(Combine::Sum, type, {{output}}, {width_},
                                    [&](const Index& i, const Index& k) { return b.load(raw, {k[0], i[0]}); });
    weights_ = b.map(type, raw, [&](const Index& i) {
      const Expr sum = b.load(sums, {i[1]});
      return select(eq(sum, 0), b.load(raw, i), b.load(raw, i) / sum);
    });
  }

  const Sym& width() const { return width_; }
  Sym place(const Sym& o, const Sym& k) const {
    return as_index(minimum(unclamped(o, k), position(input_ - 1)), input_);
  }
  // A value beyond the window's end counts for nothing, even if it is not finite.
  Expr weighted(const Sym& o, const Sym& k, const Expr& value) const {
    return select(holds(o, k), value * b_.load(weights_, {k, o}), 0);
  }

 private:
  Expr unclamped(const Sym& o, const Sym& k) const { return b_.load(begins_, {o}) + position(k); }
  Expr holds(const Sym& o, const Sym& k) const { return unclamped(o, k) < b_.load(ends_, {o}); }

  Builder& b_;
  Sym input_, width_;
  TensorRef begins_, ends_, weights_;
};

void require_images(Builder& b, const Args& a, const Sizes& input, const Sizes& output) {
  if (a.self().rank() != 4 || input.size() != 4 || output.size() != 2)
    fail("expected 4 dimensions, and a size for each of the last 2");
  for (const Sym& size : concatenated(without(input, 0), output)) {
    if (size < 1) fail("sizes {} cannot be resized to {}", describe(input), describe(output));
  }
  if (!is_float(a.self().dtype) || (is_half(a.self().dtype) && !b.device().is_gpu()))
    throw Unsupported("antialiasing integers, or 16-bit floats on the CPU");
  b.require_libraries();
}

// The rows go first if there will be fewer of them, since that pass reads whole vectors and the other gathers.
OpBody forward(const Filter& filter) {
  return [filter](Builder& b, const Args& a) -> Arg {
    const TensorRef& x = a.self();
    const Sizes output = a["output_size"].syms(2);
    require_images(b, a, x.sizes, output);
    TensorRef result = x;
    const int first = output[0].hint() < x.sizes[2].hint() ? 2 : 3;
    for (const int dim : {first, 5 - first}) {
      if (x.sizes[dim] == output[dim - 2]) continue;
      const Windows windows(b, a, filter, dim, x.sizes[dim], output[dim - 2]);
      const Sizes sizes = with(result.sizes, dim, output[dim - 2]);
      result = b.reduce(Combine::Sum, compute_type(x.dtype), {sizes, suggested_strides(x, sizes)}, {windows.width()},
                        [&](const Index& i, const Index& k) {
                          const Expr value = b.load(result, with(i, dim, windows.place(i[dim], k[0])));
                          return windows.weighted(i[dim], k[0], value);
                        });
    }
    return copy_of(b, result, x.dtype, suggested_strides(x, result.sizes));
  };
}

// Each pass has its dimension first, so that it adds whole planes.
OpBody backward(const Filter& filter) {
  return [filter](Builder& b, const Args& a) -> Arg {
    const Sizes input = a["input_size"].syms(), output = a["output_size"].syms(2);
    require_images(b, a, input, output);
    require_sizes("the gradient", a.self(), concatenated(subrange(input, 0, 2), output));
    TensorRef spread = a.self();
    const bool resizes = !equal(spread.sizes, input);
    for (int dim = 3; dim >= 2 && resizes; --dim) {
      const Windows windows(b, a, filter, dim, input[dim], output[dim - 2]);
      const TensorRef planes = move_dim(b, spread, dim, 0);
      const TensorRef sums = zeros(b, compute_type(spread.dtype), {with(planes.sizes, 0, input[dim])});
      b.scatter(sums, inserted(planes.sizes, 1, windows.width()), Combine::Sum, [&](const Index& i) {
        const Index source = without(i, 1);
        return Builder::Update{with(source, 0, windows.place(i[0], i[1])),
                               windows.weighted(i[0], i[1], b.load(planes, source))};
      });
      spread = move_dim(b, sums, 0, dim);
    }
    return copy_of(b, spread, a.self().dtype);
  };
}

// The plain op knows how to get the sizes from the scales.
OpBody by_size_or_scale(const std::string& name) {
  return [name](Builder& b, const Args& a) {
    const Sizes sizes = aten(b, "upsample_bilinear2d.vec", a.all()).tensor().sizes;
    const Arg::List scales = a["scale_factors"].is_none() ? Arg::List(2) : a["scale_factors"].list();
    return aten(b, name, {a.at(0), wholes(subrange(sizes, 2, 4)), a["align_corners"], scales[0], scales[1]});
  };
}

}  // namespace

void define_antialiasing_ops(OpTable& table) {
  for (const Filter& filter : {Filter{"bilinear", 1, triangle}, {"bicubic", 2, cubic}, {"lanczos", 3, lanczos}}) {
    const std::string name = fmt::format("_upsample_{}2d_aa", filter.name);
    const std::string rest = "bool align_corners, float? scales_h=None, float? scales_w=None)";
    table.define(name + "(Tensor self, SymInt[2] output_size, " + rest, forward(filter));
    table.define(name + "_backward(Tensor grad_output, SymInt[2] output_size, SymInt[4] input_size, " + rest,
                 backward(filter));
    table.define(name + ".vec(Tensor input, SymInt[]? output_size, bool align_corners, float[]? scale_factors)",
                 by_size_or_scale(name));
  }
}

}  // namespace tiercel
