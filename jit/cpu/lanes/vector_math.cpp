#include "jit/cpu/lanes/vector_math.h"

#include <array>
#include <cmath>
#include <numbers>
#include <ranges>
#include <span>
#include <utility>

#include "ir/scalar/polynomial.h"
#include "jit/cpu/lanes/polynomials.h"

namespace tiercel {
namespace {

// Each constant as a sum of parts that the type holds exactly.
constexpr std::array kLn2Parts32 = {0x1.62e43p-1, -0x1.05c61p-29};
constexpr std::array kLn2Parts64 = {0x1.62e42fefa39efp-1, 0x1.abc9e3b39803fp-56};
constexpr std::array kQuarterTurnParts32 = {0x1.921fb6p+0, -0x1.777a5cp-25, -0x1.ee59dap-50};
constexpr std::array kQuarterTurnParts64 = {0x1.921fb54442d18p+0, 0x1.1a62633145c07p-54, -0x1.f1976b7ed8fbcp-110};

// Vectors of this many float32s come with one instruction that scales by a power of two.
constexpr int kLanesWithScaling = 16;

using Numbers = std::span<const double>;

bool is_single(const Expr& x) { return x->type == DType::Float32; }
Numbers for_type(const Expr& x, Numbers single, Numbers twice) { return is_single(x) ? single : twice; }
Expr nearest(const Expr& x) { return apply(ScalarOp::Round, {x}); }
Expr scale(const ExprLike& x, const Expr& n) { return apply(ScalarOp::Scale, x, n); }

Expr reinterpreted(const Expr& x) { return apply(ScalarOp::Reinterpret, {x}); }
int fraction_bits(const Expr& x) { return is_single(x) ? 23 : 52; }
int exponent_bias(const Expr& x) { return is_single(x) ? 127 : 1023; }

// For a whole n that gives a normal number. Added to a large number, n lies in the lowest bits.
Expr power_of_two(const Expr& n) {
  const Expr biased = n + (std::ldexp(1, fraction_bits(n)) + exponent_bias(n));
  return reinterpreted(apply(ScalarOp::ShiftLeft, reinterpreted(biased), fraction_bits(n)));
}

// x - n * (the sum of the parts), without the cancellation.
Expr reduced(Expr x, const Expr& n, Numbers parts) {
  for (const double part : parts) x = fma(n, -part, x);
  return x;
}

// A number with twice its type's digits.
struct Wide {
  Expr high, low;
};

Wide wide_constant(const Expr& like, long double value) {
  const Expr high = constant(like->type, value);
  return {high, constant(like->type, value - value_of(high))};
}

Wide exact_product(const Expr& a, const Expr& b) { return {a * b, fma(a, b, -(a * b))}; }

// The first is 0, or has an exponent no less than the second's.
Wide exact_sum(const Expr& larger, const Expr& smaller) {
  return {larger + smaller, smaller - ((larger + smaller) - larger)};
}

// angle - x, for a constant angle.
Expr short_of(long double angle, const Expr& x) {
  const auto [high, low] = wide_constant(x, angle);
  return high - (x - low);
}

// e^x = 2^n * (1 + excess).
struct Power {
  Expr n, excess;
};

Power split_exp(const Expr& x) {
  const Expr n = nearest(x * std::numbers::log2e);
  const Expr r = reduced(x, n, for_type(x, kLn2Parts32, kLn2Parts64));
  return {n, fma(polynomial(r, for_type(x, kExp32, kExp64)), r * r, r)};
}

Expr below_overflow(const Expr& x) { return minimum(is_single(x) ? 89 : 710, x); }

// A float32 times 2^n, for an n of at most 250 either way. Each of two factors takes half of it.
Expr scaled_in_halves(const Expr& x, const Expr& n) {
  const Expr bits = reinterpreted(n + (0x1p23 + 0x1p22 + 2 * exponent_bias(n)));
  const Expr half = apply(ScalarOp::ShiftLeft, apply(ScalarOp::ShiftRight, bits, 1), fraction_bits(n));
  return x * reinterpreted(half) * reinterpreted(apply(ScalarOp::ShiftLeft, bits, fraction_bits(n)) - half);
}

Expr vector_exp(const Expr& x, bool scales_at_once) {
  const double least = is_single(x) ? -104 : -746;
  const bool takes_halves = is_single(x) && !scales_at_once;
  const auto [n, excess] = split_exp(below_overflow(takes_halves ? maximum(least, x) : x));
  // An exact 0, not an underflow: masked scores are common, and some CPUs underflow slowly.
  const Expr fraction = select(x < least, 0, excess + 1);
  return takes_halves ? scaled_in_halves(fraction, n) : scale(fraction, n);
}

// The divisor of a sigmoid. Beside 1 a small power is lost, so none need be subnormal, and one step scales it.
Expr one_plus_exp(const Expr& power) {
  const bool is_negated = power->op == ScalarOp::Neg;
  const double sign = is_negated ? -1 : 1, least = -40, most = is_single(power) ? 89 : 710;
  const Expr x =
      is_negated ? maximum(-most, minimum(-least, power->operands.front())) : maximum(least, minimum(most, power));
  // It gives half of 2^n, which itself may overflow where the result does not.
  const double large = std::ldexp(1.5, fraction_bits(x)) + exponent_bias(x) - 1;
  const Expr biased = fma(x, sign * std::numbers::log2e, large);
  const Expr half = reinterpreted(apply(ScalarOp::ShiftLeft, reinterpreted(biased), fraction_bits(x)));
  const Expr r = reduced(x, is_negated ? large - biased : biased - large, for_type(x, kLn2Parts32, kLn2Parts64));
  const Numbers series = for_type(x, kExp32, kExp64);
  std::vector<double> doubled(series.begin(), series.end());
  doubled.insert(doubled.end(), {1, 1});
  for (double factor = 2; double& coefficient : doubled | std::views::reverse)
    coefficient *= std::exchange(factor, factor * sign);
  return fma(polynomial(r, doubled), half, 1);
}

// The x of 1 + e^x, or null.
Expr power_beside_one(const ExprNode& sum) {
  for (const int place : {0, 1}) {
    const Expr &one = sum.operands[place], &other = sum.operands[1 - place];
    if (other->op == ScalarOp::Exp && is_constant(one) && value_of(one) == 1) return other->operands.front();
  }
  return {};
}

Expr vector_expm1(const Expr& x) {
  const auto [n, excess] = split_exp(maximum(-60, below_overflow(x)));
  const Expr half = power_of_two(n - 1);  // 2^n itself may overflow where the result does not
  return copysign(select(eq(n, 0), excess, fma(excess, half, half - 0.5) * 2), x);
}

Expr vector_tanh(const Expr& x) {
  const Expr magnitude = minimum(20, abs(x));
  const auto [n, excess] = split_exp(magnitude + magnitude);
  const Expr whole = power_of_two(n);
  const Expr grown = fma(excess, whole, whole - 1);
  return copysign(grown / (grown + 2), x);
}

// e^|x| / 2, which may be finite where e^|x| is not, and e^|x| - 1.
std::pair<Expr, Expr> half_exp_and_expm1(const Expr& x) {
  const auto [n, excess] = split_exp(minimum(is_single(x) ? 90 : 711, abs(x)));
  const Expr whole = scale(1, n);
  return {scale(excess + 1, n - 1), fma(excess, whole, whole - 1)};
}

Expr vector_sinh(const Expr& x) {
  const auto [half, grown] = half_exp_and_expm1(x);
  return copysign(select(abs(x) < 20, (grown + grown / (grown + 1)) * 0.5, half), x);
}

Expr vector_cosh(const Expr& x) {
  const Expr half = half_exp_and_expm1(x).first;
  return half + 0.25 / half;
}

Expr vector_exp2(const Expr& x) {
  const Expr bounded = minimum(is_single(x) ? 129 : 1025, x);
  const Expr n = nearest(bounded), fraction = bounded - n;
  const Numbers ln2 = for_type(x, kLn2Parts32, kLn2Parts64);
  const Expr r = fma(fraction, ln2[0], fraction * ln2[1]);
  const Expr excess = fma(polynomial(r, for_type(x, kExp32, kExp64)), r * r, r);
  return scale(select(x < (is_single(x) ? -151 : -1076), 0, excess + 1), n);
}

// A positive, finite x is 2^exponent * (1 + f). Then log(1 + f) = 2 atanh(s), and 2s = f - s * f.
struct Mantissa {
  Expr exponent, f, s;

  // log(1 + f) = f + s * slope.
  Expr slope(Numbers series) const { return fma(polynomial(s * s, series), s * s, -f); }
  Expr slope() const { return slope(for_type(s, kLog32, kLog64)); }
};

// An offset to the bits makes the exponent step up at the root of 2, so that 1 + f lies either side of 1.
Mantissa split_normal(const Expr& x, const Expr& bias) {
  const Expr least = reinterpreted(constant(x->type, std::numbers::sqrt2 / 2));
  const Expr bits = reinterpreted(x) + (reinterpreted(constant(x->type, 1)) - least);
  const Expr f = reinterpreted((bits & ((int64_t{1} << fraction_bits(x)) - 1)) + least) - 1;
  const Expr field = apply(ScalarOp::ShiftRight, bits, fraction_bits(x));
  // AVX2 cannot convert an int64.
  const Expr large = constant(x->type, 0x1p52);
  return {is_single(x) ? cast(field, x->type) - bias
                       : reinterpreted((field & 0x7ff) | reinterpreted(large)) - (bias + large),
          f, f / (f + 2)};
}

Mantissa split_log(const Expr& x) {
  const Expr subnormal = x < (is_single(x) ? 0x1p-126 : 0x1p-1022), bias = constant(x->type, exponent_bias(x));
  return split_normal(select(subnormal, x * 0x1p60, x), select(subnormal, bias + 60, bias));
}

Expr log_of(const Mantissa& m, const Expr& correction) {
  const Numbers ln2 = for_type(m.f, kLn2Parts32, kLn2Parts64);
  const Expr low = correction ? fma(m.exponent, ln2[1], correction) : m.exponent * ln2[1];
  return fma(m.exponent, ln2[0], fma(m.s, m.slope(), low) + m.f);
}

Expr with_ends_of_log(const Expr& x, const Expr& finite) {
  return select((x > 0) & (x < HUGE_VAL), finite, select(eq(x, 0), -HUGE_VAL, select(x < 0, NAN, x)));
}

Expr vector_log(const Expr& x) { return with_ends_of_log(x, log_of(split_log(x), {})); }

// The large terms come last, so that a power of the base gives its exponent exactly.
Expr vector_log_in(const Expr& x, long double base) {
  const Mantissa m = split_log(x);
  const Wide of_two = wide_constant(x, std::numbers::ln2_v<long double> / std::log(base));
  const Wide of_e = wide_constant(x, 1 / std::log(base));
  const Expr small = fma(m.f, of_e.low, fma(m.s * m.slope(), of_e.high, m.exponent * of_two.low));
  return with_ends_of_log(x, fma(m.exponent, of_two.high, fma(m.f, of_e.high, small)));
}

Expr vector_log1p(const Expr& x) {
  const Expr sum = x + 1;
  const Mantissa m = split_normal(sum, constant(x->type, exponent_bias(x)));
  return select(eq(sum, 1), x, with_ends_of_log(sum, log_of(m, (x - (sum - 1)) / sum)));
}

// Past this, x^2 + 1 is x^2, and might overflow.
constexpr double kVast = 0x1p28;

Expr vector_asinh(const Expr& x) {
  const Expr a = abs(x);
  const Expr grown = select(a > kVast, a - 1, a + a * a / (1 + sqrt(fma(a, a, 1))));
  return copysign(vector_log1p(grown) + select(a > kVast, constant(x->type, std::numbers::ln2), 0), x);
}

Expr vector_acosh(const Expr& x) {
  const Expr t = x - 1;
  const Expr grown = select(x > kVast, t, t + sqrt(fma(t, t, t + t)));
  return select(x < 1, NAN, vector_log1p(grown) + select(x > kVast, constant(x->type, std::numbers::ln2), 0));
}

Expr vector_atanh(const Expr& x) { return copysign(vector_log1p(abs(x) * 2 / (1 - abs(x))) * 0.5, x); }

Expr erf_near_zero(const Expr& x) { return fma(polynomial(x * x, for_type(x, kErfNear32, kErfNear64)), x, x); }

// Of a magnitude of at least 0.5.
Expr erfc_far_out(const Expr& magnitude) {
  const Expr a = minimum(is_single(magnitude) ? 10.5 : 27.5, magnitude);
  const auto [square, lost] = exact_product(a, a);
  const auto [n, excess] = split_exp(-square);
  const Expr flat = polynomial((a - kErfcPivot) / (a + kErfcPivot), for_type(a, kErfc32, kErfc64));
  const Expr ratio = (flat + 1) / fma(a, 2, 1);
  return scale(fma(ratio, fma(-lost, excess + 1, excess), ratio), n);
}

Expr vector_erf(const Expr& x) {
  const Expr beyond = minimum(is_single(x) ? 4 : 6, abs(x)) - kErfSwitch;
  const auto [n, excess] = split_exp(polynomial(beyond, for_type(x, kErfFar32, kErfFar64)));
  return select(abs(x) < kErfSwitch, erf_near_zero(x), copysign(fma(-1 - excess, power_of_two(n), 1), x));
}

Expr vector_erfc(const Expr& x) {
  const Expr far = erfc_far_out(abs(x));
  return select(abs(x) < 0.5, 1 - erf_near_zero(x), select(x < 0, 2 - far, far));
}

// x = turns * pi / 2 + r.
struct Quadrant {
  Expr turns, sine, cosine;  // of r
};

Quadrant split_angle(const Expr& x) {
  const Expr turns = nearest(x * (2 / std::numbers::pi));
  const Expr r = reduced(x, turns, for_type(x, kQuarterTurnParts32, kQuarterTurnParts64));
  const Expr square = r * r;
  return {cast(turns, DType::Int32), fma(polynomial(square, for_type(x, kSin32, kSin64)) * square, r, r),
          fma(polynomial(square, for_type(x, kCos32, kCos64)), square, 1)};
}

constexpr double kLargestAngle = 0x1p16;

VectorForm vector_sine(const Expr& x, bool is_cosine) {
  const auto [turns, sine, cosine] = split_angle(x);
  const Expr quadrant = turns + static_cast<int>(is_cosine);
  const Expr magnitude = select(eq(quadrant & 1, 0), sine, cosine);
  const Expr value = select(eq(quadrant & 2, 0), magnitude, -magnitude);
  return {is_cosine ? value : select(eq(x, 0), x, value), abs(x) > kLargestAngle};
}

VectorForm vector_tan(const Expr& x) {
  const auto [turns, sine, cosine] = split_angle(x);
  const Expr is_even = eq(turns & 1, 0);
  return {select(eq(x, 0), x, select(is_even, sine, -cosine) / select(is_even, cosine, sine)), abs(x) > kLargestAngle};
}

constexpr long double kHalfTurn = std::numbers::pi_v<long double>;

Expr vector_atan2(const Expr& y, const Expr& x) {
  const Expr less = minimum(abs(x), abs(y)), more = maximum(abs(x), abs(y));
  const Expr ratio = select(eq(more, 0), 0, select(eq(less, more), 1, less / more));
  const Expr square = ratio * ratio;
  const Expr shallow = fma(polynomial(square, for_type(x, kAtan32, kAtan64)) * square, ratio, ratio);
  const Expr angle = select(abs(y) > abs(x), short_of(kHalfTurn / 2, shallow), shallow);
  return copysign(select(copysign(1, x) < 0, short_of(kHalfTurn, angle), angle), y);
}

// asin|x| near 0. Further out it is half of acos|x|.
Expr small_arcsine(const Expr& x) {
  const Expr is_near = abs(x) < 0.5;
  const Expr square = select(is_near, x * x, (1 - abs(x)) * 0.5);
  const Expr root = select(is_near, abs(x), sqrt(square));
  return fma(polynomial(square, for_type(x, kAsin32, kAsin64)) * square, root, root);
}

Expr vector_asin(const Expr& x) {
  const Expr small = small_arcsine(x);
  return copysign(select(abs(x) < 0.5, small, short_of(kHalfTurn / 2, small + small)), x);
}

Expr vector_acos(const Expr& x) {
  const Expr small = small_arcsine(x);
  return select(abs(x) < 0.5, short_of(kHalfTurn / 2, copysign(small, x)),
                select(x < 0, short_of(kHalfTurn, small + small), small + small));
}

VectorForm vector_hypot(const Expr& x, const Expr& y) {
  const Expr less = minimum(abs(x), abs(y)), more = maximum(abs(x), abs(y));
  const double limit = is_single(x) ? 0x1p50 : 0x1p480;
  return {sqrt(fma(more, more, less * less)), ~((more < limit) & ((more > 1 / limit) | eq(more, 0)))};
}

Wide wide_log(const Expr& x) {
  const auto [exponent, f, s] = split_log(x);
  const Wide divisor = exact_sum(constant(x->type, 2), f);
  const Expr s_low = fma(-s, divisor.low, fma(-s, divisor.high, f)) * (0.5 - 0.5 * s);
  // 2s + 2/3 s^3, and a tail that is small enough to need no more digits.
  const Wide square = exact_product(s, s), cube = exact_product(square.high, s);
  const Wide share = wide_constant(x, 2.0L / 3), third = exact_product(cube.high, share.high);
  const Expr third_low = fma(fma(square.low, s, cube.low), share.high, fma(cube.high, share.low, third.low));
  const Expr tail = polynomial(square.high, kLogTail64) * (cube.high * square.high);
  const Wide whole = exact_product(exponent, constant(x->type, kLn2Parts64[0]));
  const Wide first = exact_sum(whole.high, s + s), second = exact_sum(first.high, third.high);
  const Expr rest = fma(exponent, kLn2Parts64[1], whole.low) +
                    fma(s_low, fma(square.high, fma(square.high, 2, 2), 2), third_low + tail);
  return exact_sum(second.high, (first.low + second.low) + rest);
}

// Rounded once, so that a power which the type holds comes out exactly.
Expr exp_of_wide(const Expr& high, const Expr& low) {
  const Expr n = nearest(high * std::numbers::log2e);
  const Wide r = exact_sum(fma(n, -kLn2Parts64[0], high), fma(n, -kLn2Parts64[1], low));
  const Wide sum = exact_sum(constant(high->type, 1), r.high);
  const Expr rest = fma(polynomial(r.high, kExp64), r.high * r.high, fma(r.low, sum.high, sum.low));
  return select(high < -746, 0, select(high > 710, HUGE_VAL, scale(sum.high + rest, n)));
}

// In float64, with only as many terms as a float32 needs.
Expr power_of_singles(const Expr& x, const Expr& y) {
  const Mantissa m = split_normal(cast(abs(x), DType::Float64), constant(DType::Float64, 1023));
  const Expr log = fma(m.exponent, std::numbers::ln2, fma(m.s, m.slope(kLogForPower64), m.f));
  const Expr product = maximum(-200, minimum(200, cast(y, DType::Float64) * log));
  const Expr n = nearest(product * std::numbers::log2e), r = fma(n, -std::numbers::ln2, product);
  const Expr power = cast((fma(polynomial(r, kExpForPower64), r * r, r) + 1) * power_of_two(n), x->type);
  return select(eq(x, 0), select(y < 0, constant(x->type, HUGE_VAL), 0), power);
}

// The product y * log(x) needs more digits than the result has.
Expr magnitude_of_power(const Expr& x, const Expr& y) {
  if (is_single(x)) return power_of_singles(x, y);
  const Wide log = wide_log(abs(x)), product = exact_product(y, log.high);
  return select(eq(x, 0), select(y < 0, constant(x->type, HUGE_VAL), 0),
                exp_of_wide(product.high, fma(y, log.low, product.low)));
}

VectorForm vector_pow(const Expr& x, const Expr& y) {
  const Expr magnitude = magnitude_of_power(x, y);
  const Expr whole = eq(y, nearest(y));
  const Expr odd = whole & ne(y * 0.5, nearest(y * 0.5));
  const Expr ordinary = (abs(x) < HUGE_VAL) & (abs(y) < HUGE_VAL) & ne(y, 0) & (whole | (x >= 0));
  return {select(odd, copysign(magnitude, x), magnitude), ~ordinary};
}

// A float32's, in float64, where the terms may cancel. Stirling's series needs a large argument, which a product of
// steps reaches. Euler's reflection gives the negative half.
VectorForm vector_lgamma(const Expr& single) {
  constexpr int kSteps = 9;
  constexpr std::array kStirling = {1.0 / 156,  -691.0 / 360360, 1.0 / 1188, -1.0 / 1680,
                                    1.0 / 1260, -1.0 / 360,      1.0 / 12};
  const Expr x = cast(single, DType::Float64), y = select(x < 0, 1 - x, x);
  Expr steps = y;
  for (int step = 1; step < kSteps; ++step) steps = steps * (y + step);
  const Expr is_small = y < kSteps, z = select(is_small, y + kSteps, y), inverse = 1 / z;
  const Expr series = fma(polynomial(inverse * inverse, kStirling), inverse, 0.5 * std::log(2 * std::numbers::pi));
  const Expr sine = abs(vector_sine((x - nearest(x)) * std::numbers::pi, false).value) * std::numbers::inv_pi;
  const Expr divisor = select(is_small, steps, 1) / select(x < 0, sine, 1);
  const Expr value = fma(z - 0.5, vector_log(z), -z) + series - vector_log(divisor);
  return {cast(select(eq(x, 1) | eq(x, 2), 0, select(x < 0, -value, value)), DType::Float32),
          ~(abs(single) < HUGE_VAL)};
}

// A quotient that the type holds is right or one too large, and either way the FMA is exact.
VectorForm vector_fmod(const Expr& x, const Expr& y) {
  const Expr quotient = trunc(abs(x) / abs(y));
  const Expr rest = fma(-quotient, abs(y), abs(x));
  return {copysign(select(rest < 0, rest + abs(y), rest), x),
          ~((quotient < (is_single(x) ? 0x1p23 : 0x1p52)) & (abs(y) < HUGE_VAL))};
}

// A float64 quotient of int32s never rounds across a whole number.
VectorForm vector_division(const Expr& x, const Expr& y, bool gives_remainder) {
  const auto real = [](const Expr& n) { return cast(cast(n, DType::Int32), DType::Float64); };
  const Expr quotient = cast(cast(real(x) / real(y), DType::Int32), x->type);
  const Expr value = select(eq(y, 0), 0, gives_remainder ? x - quotient * y : quotient);
  if (x->type == DType::Int32) return {value};
  return {value, (minimum(x, y) <= INT32_MIN) | (maximum(x, y) > INT32_MAX)};
}

}  // namespace

std::optional<VectorForm> vector_form(const ExprNode& node, int lanes) {
  using enum ScalarOp;
  if (node.operands.empty()) return std::nullopt;
  const Expr &x = node.operands.front(), &y = node.operands.back();
  if (is_integer(node.type) && (node.op == Div || node.op == Rem)) return vector_division(x, y, node.op == Rem);
  if (!is_float(node.type)) return std::nullopt;
  switch (node.op) {
    case Add: {
      const Expr power = power_beside_one(node);
      return power ? std::optional(VectorForm{one_plus_exp(power)}) : std::nullopt;
    }
    case Exp: return VectorForm{vector_exp(x, lanes == kLanesWithScaling)};
    case Exp2: return VectorForm{vector_exp2(x)};
    case Expm1: return VectorForm{vector_expm1(x)};
    case Log: return VectorForm{vector_log(x)};
    case Log2: return VectorForm{vector_log_in(x, 2)};
    case Log10: return VectorForm{vector_log_in(x, 10)};
    case Log1p: return VectorForm{vector_log1p(x)};
    case Sin: return vector_sine(x, false);
    case Cos: return vector_sine(x, true);
    case Tan: return vector_tan(x);
    case Asin: return VectorForm{vector_asin(x)};
    case Acos: return VectorForm{vector_acos(x)};
    case Atan: return VectorForm{vector_atan2(x, constant(x->type, 1))};
    case Atan2: return VectorForm{vector_atan2(x, y)};
    case Sinh: return VectorForm{vector_sinh(x)};
    case Cosh: return VectorForm{vector_cosh(x)};
    case Tanh: return VectorForm{vector_tanh(x)};
    case Asinh: return VectorForm{vector_asinh(x)};
    case Acosh: return VectorForm{vector_acosh(x)};
    case Atanh: return VectorForm{vector_atanh(x)};
    case Erf: return VectorForm{vector_erf(x)};
    case Erfc: return VectorForm{vector_erfc(x)};
    case Lgamma: return is_single(x) ? std::optional(vector_lgamma(x)) : std::nullopt;
    case Hypot: return vector_hypot(x, y);
    case Pow: return vector_pow(x, y);
    case Rem: return vector_fmod(x, y);
    default: return std::nullopt;
  }
}

}  // namespace tiercel
