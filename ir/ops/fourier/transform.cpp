// Stockham's form of the FFT, which needs no reordering. Once `done` points have been transformed, place m * done + k
// holds bin k of the elements m, m + rest, m + 2 * rest..., where done * rest is the length. A step joins `radix` such
// transforms. Each of its results is a short sum, whose coefficients hold the twiddles too.
#include "ir/ops/fourier/transform.h"

#include <algorithm>
#include <numbers>

#include "ir/ops/complex/numbers.h"
#include "ir/ops/fourier/factoring.h"
#include "ir/ops/shapes.h"

namespace tiercel {
namespace {

// With this many elements inside the transformed dimension, they fill the lanes instead.
constexpr int64_t kLeastInnerElements = 8;

Expr real_of(const Sym& index) { return cast(position(index), DType::Float64); }

// e^(2 pi i turns / period) for a whole float64, with the sign of the transform. Every quarter turn is exact.
Complex root_of_unity(const Expr& turns, int64_t period, bool is_inverse) {
  const Expr quarters = apply(ScalarOp::Round, {turns * 4 / period});
  const Expr angle = fma(quarters, -period, turns * 4) * (std::numbers::pi / 2 / static_cast<double>(period));
  const Expr quadrant = quarters - floor(quarters * 0.25) * 4;
  const Expr cosine = apply(ScalarOp::Cos, {angle});
  const Expr sine = apply(ScalarOp::Sin, {angle});
  const Expr is_odd = eq(quadrant, 1) | eq(quadrant, 3);
  const Expr real = select(is_odd, -sine, cosine);
  const Expr imag = select(is_odd, cosine, sine);
  return {select(quadrant < 2, real, -real), select(is_inverse ? quadrant < 2 : quadrant >= 2, imag, -imag)};
}

// Products are added in short runs, and the runs in pairs. That loses less than one long chain, and waits less.
class Sum {
 public:
  explicit Sum(Expr first) : runs_{std::move(first)} {}

  void add(const Expr& x, const Expr& y) {
    if (++products_ % kRun == 0) return runs_.push_back(x * y);
    runs_.back() = fma(x, y, runs_.back());
  }
  Expr total() const { return in_pairs(runs_); }

 private:
  static constexpr int kRun = 7;

  static Expr in_pairs(std::span<const Expr> runs) {
    if (runs.size() == 1) return runs.front();
    return in_pairs(runs.first(runs.size() / 2)) + in_pairs(runs.subspan(runs.size() / 2));
  }

  std::vector<Expr> runs_;
  int products_ = 0;
};

bool is_innermost(const Transform& how, const Sizes& sizes) {
  Sym inside = 1;
  for (auto dim = how.order.rbegin(); *dim != how.dim; ++dim) inside = inside * sizes[*dim];
  return static_cast<bool>(inside < kLeastInnerElements);
}

class Step {
 public:
  Step(Builder& b, const Planes& x, const Transform& how, int64_t done, int64_t radix)
      : b_(b),
        x_(x),
        how_(how),
        done_(done),
        radix_(radix),
        rest_(how.length / done / radix),
        given_(x.real.sizes[how.dim].pin()),
        terms_((given_ - 1) / (rest_ * done) + 1),
        bins_(rest_ == 1 ? (how.kept - 1) / done + 1 : radix),
        flat_(laid_out(rest_ * bins_ * done)),
        coefficients_(map_planes(b, x.real.dtype, {{tabled_terms(), bins_, done}}, [&](const Index& i) {
          return root_of_unity(real_of(i[0] + 1) * real_of(i[1] * done + i[2]), done * radix, how.is_inverse);
        })) {}

  Planes run() const {
    Planes result{plane(&Complex::real)};
    if (rest_ > 1 || !how_.keeps_only_real) result.imag = plane(&Complex::imag);
    return result;
  }

 private:
  Geometry laid_out(int64_t length) const {
    const Sizes sizes = with(x_.real.sizes, how_.dim, length);
    return {sizes, dense_strides(sizes, how_.order)};
  }

  // The transformed dimension as three: the transform, the bin that this step adds, and the bin so far.
  Geometry split() const {
    const int dim = how_.dim;
    const auto replaced = [&](const Sizes& values, const Sizes& three) {
      return concatenated(concatenated(subrange(values, 0, dim), three), subrange(values, dim + 1, flat_.rank()));
    };
    const Sym& step = flat_.strides[dim];
    return {replaced(flat_.sizes, {rest_, bins_, done_}),
            replaced(flat_.strides, {step * bins_ * done_, step * done_, step})};
  }

  TensorRef plane(Expr Complex::* part) const {
    const DType dtype = x_.real.dtype;
    if (rest_ > 1 || done_ == 1)
      return b_.view(b_.map(dtype, split(), [&](const Index& i) { return element(i).*part; }), flat_, 0);
    // A Map could be inlined into a reader that takes only some bins, and then each of its loads would be a gather.
    const TensorRef memory = b_.uninitialized(dtype, split());
    b_.store(memory, [&](const Index& i) { return element(i).*part; });
    return narrow(b_, b_.view(memory, flat_, 0), how_.dim, 0, how_.kept);
  }

  Complex element(const Index& i) const {
    const int dim = how_.dim;
    const Index others = without(without(i, dim + 2), dim + 1);
    const auto operand = [&](int64_t term) {
      const Sym place = (term * rest_ + i[dim]) * done_ + i[dim + 2];
      return x_.load(b_, with(others, dim, place), in_range(place, given_));
    };
    Sum real(operand(0).real), imag(operand(0).imag);
    for (int64_t term = 1; term <= tabled_terms(); ++term) {
      const Complex w = coefficients_.load(b_, {term - 1, i[dim + 1], i[dim + 2]});
      // What the cosine and the sine multiply. In the first step, two terms with conjugate coefficients share them.
      Complex even = operand(term), odd = even;
      const int64_t mirror = radix_ - term;
      if (done_ == 1 && mirror > term && mirror < terms_) {
        const Complex other = operand(mirror);
        even = even + other;
        odd = {odd.real - other.real, odd.imag - other.imag};
      }
      real.add(even.real, w.real);
      if (x_.imag) imag.add(even.imag, w.real);
      if (done_ == 1 && mirror == term) continue;
      imag.add(odd.real, w.imag);
      if (x_.imag) real.add(-odd.imag, w.imag);
    }
    const double scale = rest_ == 1 ? how_.scale : 1;
    return {real.total() * scale, imag.total() * scale};
  }

  int64_t tabled_terms() const { return done_ == 1 ? std::min(terms_ - 1, radix_ / 2) : terms_ - 1; }

  Builder& b_;
  const Planes& x_;
  const Transform& how_;
  int64_t done_, radix_, rest_, given_, terms_, bins_;
  Geometry flat_;
  Planes coefficients_;  // by term after the first, and by the two bins
};

// Bluestein's method: since 2jk = j^2 + k^2 - (k - j)^2, the transform is a convolution with a chirp, and transforms of
// any longer length can do that.
Planes by_convolution(Builder& b, const Planes& x, const Transform& how) {
  const DType dtype = x.real.dtype;
  const int dim = how.dim;
  const int64_t given = x.real.sizes[dim].pin();
  const int64_t length = smooth_length(given + how.kept - 1, dtype, is_innermost(how, x.real.sizes));
  const auto chirp_at = [&](const Expr& place, bool is_inverse) {
    return root_of_unity(cast(place * place % (2 * how.length), DType::Float64), 2 * how.length, is_inverse);
  };
  const Planes chirp = map_planes(b, dtype, {{std::max(given, how.kept)}},
                                  [&](const Index& i) { return chirp_at(position(i[0]), how.is_inverse); });
  const Planes filter = map_planes(b, dtype, {{length}}, [&](const Index& i) {
    return chirp_at(select(nonnegative(i[0] - how.kept), position(length - i[0]), position(i[0])), !how.is_inverse);
  });
  const double scale = how.scale / static_cast<double>(length);
  const Planes response =
      transform(b, filter, {.dim = 0, .length = length, .kept = length, .scale = scale, .order = {0}});
  const auto times = [&](const Planes& z, const Planes& factors) {
    return map_planes(b, dtype, {z.real.sizes, dense_strides(z.real.sizes, how.order)},
                      [&](const Index& i) { return z.load(b, i) * factors.load(b, {i[dim]}); });
  };
  const Planes spectrum =
      transform(b, times(x, chirp), {.dim = dim, .length = length, .kept = length, .order = how.order});
  return times(transform(b, times(spectrum, response),
                         {.dim = dim, .length = length, .kept = how.kept, .is_inverse = true, .order = how.order}),
               chirp);
}

}  // namespace

Complex Planes::load(const Builder& b, const Index& index, const Expr& mask) const {
  return {b.load(real, index, mask), imag ? b.load(*imag, index, mask) : constant(real.dtype, 0)};
}

Planes map_planes(Builder& b, DType dtype, const Geometry& geometry, const Builder::ComplexElement& element) {
  return {b.map(dtype, geometry, [&](const Index& i) { return element(i).real; }),
          b.map(dtype, geometry, [&](const Index& i) { return element(i).imag; })};
}

Planes transform(Builder& b, const Planes& x, const Transform& how) {
  const Factoring factoring = factor(how.length, x.real.dtype, is_innermost(how, x.real.sizes));
  if (factoring.radices.empty()) return by_convolution(b, x, how);
  Planes result = x;
  int64_t done = 1;
  for (const int64_t radix : factoring.radices) {
    result = Step(b, result, how, done, radix).run();
    done *= radix;
  }
  return result;
}

double cost_of(const Transform& how, const Sizes& sizes, DType dtype) {
  const bool has_lanes = is_innermost(how, sizes);
  const Factoring factoring = factor(how.length, dtype, has_lanes);
  if (!factoring.radices.empty()) return factoring.cost;
  const int64_t length = smooth_length(how.length + how.kept - 1, dtype, has_lanes);
  return 2 * factor(length, dtype, has_lanes).cost * static_cast<double>(length) / static_cast<double>(how.length);
}

}  // namespace tiercel
