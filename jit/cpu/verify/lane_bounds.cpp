#include "jit/cpu/verify/lane_bounds.h"

#include <algorithm>
#include <bit>

namespace tiercel {
namespace {

// A double holds every integer up to here.
constexpr double kLargestExact = 0x1p53;

bool is_known(Bounds x) { return x.low > -kLargestExact && x.high < kLargestExact; }
bool is_truth(Bounds x) { return x.low >= 0 && x.high <= 1; }
Bounds truth(bool always, bool ever) { return {always ? 1.0 : 0.0, ever ? 1.0 : 0.0}; }

// For an operation that is monotonic in each operand.
template <typename Operation>
Bounds at_corners(Bounds a, Bounds b, const Operation& operation) {
  if (!is_known(a) || !is_known(b)) return {};
  const auto [low, high] = std::minmax(
      {operation(a.low, b.low), operation(a.low, b.high), operation(a.high, b.low), operation(a.high, b.high)});
  return {low, high};
}

Bounds bitwise(ScalarOp op, Bounds a, Bounds b) {
  const auto of = [op](double left, double right) {
    const auto x = static_cast<int64_t>(left), y = static_cast<int64_t>(right);
    return static_cast<double>(op == ScalarOp::And ? x & y : op == ScalarOp::Or ? x | y : x ^ y);
  };
  if ((a.is_exact() && b.is_exact()) || (is_truth(a) && is_truth(b))) return at_corners(a, b, of);
  if (op != ScalarOp::And || !b.is_exact() || !is_known(b)) return {};
  if (b.low >= 0) return {0, b.low};
  // This rounds down to a multiple.
  return std::has_single_bit(static_cast<uint64_t>(-b.low)) ? at_corners(a, b, of) : Bounds{};
}

Bounds equality(Bounds a, Bounds b) {
  return truth(a.is_exact() && b.is_exact() && a.low == b.low, a.low <= b.high && b.low <= a.high);
}

}  // namespace

Bounds bounds_of(ScalarOp op, Bounds a, Bounds b, Bounds c) {
  using enum ScalarOp;
  switch (op) {
    case Add: return {a.low + b.low, a.high + b.high};
    case Sub: return {a.low - b.high, a.high - b.low};
    case Mul: return at_corners(a, b, std::multiplies<>());
    case Div: return b.low > 0 ? at_corners(a, b, std::divides<>()) : Bounds{};
    case Floor: return {std::floor(a.low), std::floor(a.high)};
    case Min: return {std::min(a.low, b.low), std::min(a.high, b.high)};
    case Max: return {std::max(a.low, b.low), std::max(a.high, b.high)};
    case And:
    case Or:
    case Xor: return bitwise(op, a, b);
    case ShiftRight:
      return b.is_exact() && b.low >= 0 ? floored_quotient(a, Bounds::exactly(std::exp2(b.low))) : Bounds{};
    case Less: return truth(a.high < b.low, a.low < b.high);
    case LessEqual: return truth(a.high <= b.low, a.low <= b.high);
    case Equal: return equality(a, b);
    case NotEqual: return bitwise(Xor, equality(a, b), Bounds::exactly(1));
    case Select:
      if (a.is_exact()) return a.low != 0 ? b : c;
      return {std::min(b.low, c.low), std::max(b.high, c.high)};
    default: return {};
  }
}

Bounds floored_quotient(Bounds a, Bounds b) {
  return bounds_of(ScalarOp::Floor, bounds_of(ScalarOp::Div, a, b, {}), {}, {});
}

Bounds as_held_in(Type type, Bounds x) {
  if (type == Type::Mask) return is_truth(x) ? x : Bounds{0, 1};
  if (!is_known(x)) return {};
  if (type == Type::F32) return {static_cast<float>(x.low), static_cast<float>(x.high)};
  if (type == Type::F64) return x;
  x = {std::trunc(x.low), std::trunc(x.high)};
  if (type != Type::I32 || (x.low >= INT32_MIN && x.high <= INT32_MAX)) return x;
  return x.is_exact() ? Bounds::exactly(static_cast<int32_t>(static_cast<int64_t>(x.low))) : Bounds{};
}

}  // namespace tiercel
