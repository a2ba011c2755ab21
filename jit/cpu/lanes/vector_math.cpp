#include "jit/cpu/lanes/vector_math.h"

#include <array>
#include <cmath>
#include <numbers>
#include <span>

namespace tiercel {
namespace {

// From tools/fit_polynomials.py, which says what each one approximates.
constexpr std::array kExp32 = {0.0001989134427, 0.001393373538, 0.008333310529,
                               0.04166646416,   0.1666666668,   0.5000000014};
constexpr std::array kExp64 = {2.0915066119079845e-9,
                               2.51053181848189928e-8,
                               2.75572726381906513e-7,
                               2.7557255156868757e-6,
                               0.0000248015873264629753,
                               0.000198412698750126516,
                               0.00138888888888834164,
                               0.00833333333332608015,
                               0.0416666666666666702,
                               0.16666666666666671,
                               0.5};
constexpr std::array kLog32 = {0.2957994939, 0.3998878057, 0.6666668504};
constexpr std::array kLog64 = {0.146164496850434059, 0.153317216005560413, 0.181828891252617221, 0.222222111347950799,
                               0.285714286259754849, 0.399999999998995045, 0.666666666666666969};
constexpr std::array kSin32 = {2.723757724e-6, -0.0001983998958, 0.008333331691, -0.1666666666};
constexpr std::array kSin64 = {-7.58426399603416657e-13, 1.60584895095587418e-10,  -2.50521059613770006e-8,
                               2.75573192185428349e-6,   -0.000198412698412640204, 0.008333333333333331,
                               -0.166666666666666667};
constexpr std::array kCos32 = {2.445023229e-5, -0.001388748249, 0.04166664863, -0.4999999996};
constexpr std::array kCos64 = {-1.13638661538458303e-11,
                               2.08758152175573758e-9,
                               -2.75573151059411264e-7,
                               0.0000248015872923409159,
                               -0.00138888888888790009,
                               0.041666666666666627,
                               -0.5};
constexpr std::array kErfNear32 = {-0.0006214585362, 0.005034370663, -0.02679294778,
                                   0.112824966,      -0.3761255451,  0.1283791581};
constexpr std::array kErfFar32 = {-3.533262993e-8, 2.104455302e-6, -3.711557476e-5, 0.0003568335193, -0.002316102657,
                                  0.01144687227,   -0.0469495094,  -0.8265295001,   -2.430220836,    -1.532824419};
constexpr double kErfSwitch = 0.875;

// Each constant as a sum of parts that the type holds exactly.
constexpr std::array kLn2Parts32 = {0x1.62e43p-1, -0x1.05c61p-29};
constexpr std::array kLn2Parts64 = {0x1.62e42fefa39efp-1, 0x1.abc9e3b39803fp-56};
constexpr std::array kQuarterTurnParts32 = {0x1.921fb6p+0, -0x1.777a5cp-25, -0x1.ee59dap-50};
constexpr std::array kQuarterTurnParts64 = {0x1.921fb54442d18p+0, 0x1.1a62633145c07p-54, -0x1.f1976b7ed8fbcp-110};

using Numbers = std::span<const double>;

bool is_single(const Expr& x) { return x->type == DType::Float32; }
Numbers for_type(const Expr& x, Numbers single, Numbers twice) { return is_single(x) ? single : twice; }
Expr nearest(const Expr& x) { return apply(ScalarOp::Round, {x}); }
Expr scale(const ExprLike& x, const Expr& n) { return apply(ScalarOp::Scale, x, n); }

Expr polynomial(const Expr& x, Numbers coefficients) {
  Expr sum = constant(x->type, coefficients.front());
  for (const double coefficient : coefficients.subspan(1)) sum = fma(sum, x, coefficient);
  return sum;
}

// x - n * (the sum of the parts), without the cancellation.
Expr reduced(Expr x, const Expr& n, Numbers parts) {
  for (const double part : parts) x = fma(n, -part, x);
  return x;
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

Expr vector_exp(const Expr& x) {
  const auto [n, excess] = split_exp(below_overflow(x));
  // An exact 0, not an underflow: masked scores are common, and some CPUs underflow slowly.
  return scale(select(x < (is_single(x) ? -104 : -746), 0, excess + 1), n);
}

Expr vector_expm1(const Expr& x) {
  const auto [n, excess] = split_exp(maximum(-60, below_overflow(x)));
  const Expr half = scale(1, n - 1);  // 2^n itself may overflow where the result does not
  return copysign(select(eq(n, 0), excess, fma(excess, half, half - 0.5) * 2), x);
}

Expr vector_tanh(const Expr& x) {
  const Expr magnitude = minimum(20, abs(x));
  const auto [n, excess] = split_exp(magnitude + magnitude);
  const Expr whole = scale(1, n);
  const Expr grown = fma(excess, whole, whole - 1);
  return copysign(grown / (grown + 2), x);
}

Expr vector_log(const Expr& x) {
  const Expr subnormal = x < (is_single(x) ? 0x1p-126 : 0x1p-1022);
  const Expr normal = select(subnormal, x * 0x1p60, x);
  const Expr floor_exponent = apply(ScalarOp::Exponent, {normal});
  const Expr mantissa = scale(normal, -floor_exponent);
  const Expr high = mantissa > std::numbers::sqrt2;
  const Expr f = select(high, mantissa * 0.5, mantissa) - 1;
  const Expr exponent = select(high, floor_exponent + 1, floor_exponent) - select(subnormal, constant(x->type, 60), 0);
  // log(1 + f) = 2 atanh(s), and 2s = f - s * f.
  const Expr s = f / (f + 2);
  const Expr log_mantissa = fma(s, fma(polynomial(s * s, for_type(x, kLog32, kLog64)), s * s, -f), f);
  const Numbers ln2 = for_type(x, kLn2Parts32, kLn2Parts64);
  const Expr finite = fma(exponent, ln2[0], fma(exponent, ln2[1], log_mantissa));
  return select((x > 0) & (x < HUGE_VAL), finite, select(eq(x, 0), -HUGE_VAL, select(x < 0, NAN, x)));
}

Expr vector_log1p(const Expr& x) {
  const Expr sum = x + 1;
  const Expr lost = select((sum > 0) & (sum < HUGE_VAL), (x - (sum - 1)) / sum, 0);
  return select(eq(sum, 1), x, vector_log(sum) + lost);
}

Expr vector_erf(const Expr& x) {
  const Expr near = fma(polynomial(x * x, kErfNear32), x, x);
  const auto [n, excess] = split_exp(polynomial(minimum(4, abs(x)) - kErfSwitch, kErfFar32));
  return select(abs(x) < kErfSwitch, near, copysign(1 - scale(excess + 1, n), x));
}

VectorForm vector_sine(const Expr& x, bool is_cosine) {
  const Expr turns = nearest(x * (2 / std::numbers::pi));
  const Expr r = reduced(x, turns, for_type(x, kQuarterTurnParts32, kQuarterTurnParts64));
  const Expr square = r * r;
  const Expr sine = fma(polynomial(square, for_type(x, kSin32, kSin64)) * square, r, r);
  const Expr cosine = fma(polynomial(square, for_type(x, kCos32, kCos64)), square, 1);
  const Expr quadrant = cast(turns, DType::Int32) + static_cast<int>(is_cosine);
  const Expr magnitude = select(eq(quadrant & 1, 0), sine, cosine);
  const Expr value = select(eq(quadrant & 2, 0), magnitude, -magnitude);
  return {is_cosine ? value : select(eq(x, 0), x, value), abs(x) > 0x1p16};
}

// In float64 the product y * log(x) keeps more digits than the float32 result has.
VectorForm vector_pow(const Expr& x, const Expr& y) {
  const Expr magnitude = cast(vector_exp(cast(y, DType::Float64) * vector_log(cast(abs(x), DType::Float64))), x->type);
  const Expr whole = eq(y, nearest(y));
  const Expr odd = whole & ne(y * 0.5, nearest(y * 0.5));
  const Expr ordinary = (abs(x) < HUGE_VAL) & (abs(y) < HUGE_VAL) & ne(y, 0) & (whole | (x >= 0));
  return {select(odd, copysign(magnitude, x), magnitude), ~ordinary};
}

}  // namespace

std::optional<VectorForm> vector_form(const ExprNode& node) {
  if (node.operands.empty() || !is_float(node.type)) return std::nullopt;
  const Expr& x = node.operands.front();
  switch (node.op) {
    case ScalarOp::Exp: return VectorForm{vector_exp(x)};
    case ScalarOp::Expm1: return VectorForm{vector_expm1(x)};
    case ScalarOp::Tanh: return VectorForm{vector_tanh(x)};
    case ScalarOp::Log: return VectorForm{vector_log(x)};
    case ScalarOp::Log1p: return VectorForm{vector_log1p(x)};
    case ScalarOp::Sin: return vector_sine(x, false);
    case ScalarOp::Cos: return vector_sine(x, true);
    case ScalarOp::Erf: return is_single(x) ? std::optional(VectorForm{vector_erf(x)}) : std::nullopt;
    case ScalarOp::Pow: return is_single(x) ? std::optional(vector_pow(x, node.operands[1])) : std::nullopt;
    default: return std::nullopt;
  }
}

}  // namespace tiercel
