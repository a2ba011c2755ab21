// Two passes, which fuse. The first finds a pivot near the mean. The second adds the deviations from it as well as
// their squares, and so learns how far the first was off.
#include "ir/ops/moments.h"

#include <cmath>
#include <limits>

namespace tiercel {
namespace {

// What a sum of equal values can be off by, in units of the last place.
constexpr int kSumError = 256;
constexpr double kHuge = 0x1p64;

Expr is_finite(const Expr& x) { return abs(x) < HUGE_VAL; }

}  // namespace

Moments moments_of(Builder& b, const Reducer& rows, const TensorRef& x, DType type) {
  const Geometry kept{rows.kept_sizes(), {}};
  const Builder::Element value = elements_as(b, x, type);
  const Expr count = cast(position(rows.count()), type);
  const double epsilon =
      type == DType::Float64 ? std::numeric_limits<double>::epsilon() : std::numeric_limits<float>::epsilon();
  const TensorRef rough = rows.mean(type, value);
  // In a row that may be constant, its own first element makes every deviation 0. That also serves if the sum
  // overflows.
  const TensorRef pivot = b.map(type, kept, [&](const Index& i) {
    const Expr first = value(rows.first_of(i));
    const Expr mean = b.load(rough, i);
    return select(is_finite(mean) & (abs(mean - first) > abs(first) * (kSumError * epsilon)), mean, first);
  });
  const auto deviation = [&](const Index& i) { return value(i) - rows.at(pivot, i); };
  // Huge deviations are added in a larger unit, so that their sum is finite wherever their mean is.
  const TensorRef scale = b.map(type, kept, [&](const Index& i) {
    return select(abs(b.load(rough, i)) < kHuge, constant(type, 1), constant(type, 1 / kHuge));
  });
  const TensorRef drift =
      rows.reduce(Combine::Sum, type, [&](const Index& i) { return deviation(i) * rows.at(scale, i); });
  const TensorRef squares =
      rows.reduce(Combine::Sum, type, [&](const Index& i) { return deviation(i) * deviation(i); });
  const auto shift = [&](const Index& i) { return b.load(drift, i) / count / b.load(scale, i); };
  return {
      b.map(type, kept,
            [&](const Index& i) { return select(is_finite(shift(i)), b.load(pivot, i) + shift(i), b.load(rough, i)); }),
      b.map(type, kept, [&](const Index& i) {
        const Expr total = b.load(squares, i);
        const Expr has_overflowed = eq(total, HUGE_VAL) & is_finite(shift(i));
        return select(has_overflowed, total, maximum(total - b.load(drift, i) / b.load(scale, i) * shift(i), 0));
      })};
}

DType wide_statistics_type(const TensorRef& x) {
  return x.dtype == DType::Float32 && !x.device.is_gpu() ? DType::Float64 : compute_type(x.dtype);
}

}  // namespace tiercel
