#include "ir/ops/rounding.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "ir/scalar/bounds.h"

namespace tiercel {
namespace {

// These keep the arithmetic of a fraction far from overflowing.
constexpr int64_t kLargestTerm = 1 << 24, kLargestPart = int64_t{1} << 30;

struct Fraction {
  Sym numerator, denominator;  // the second is positive
};

// The last convergent of its continued fraction that is small enough.
std::optional<Fraction> fraction_near(double x) {
  if (!(std::abs(x) < kLargestTerm)) return std::nullopt;
  std::array<int64_t, 2> numerators = {0, 1}, denominators = {1, 0};
  double rest = std::abs(x);
  while (rest < kLargestTerm) {
    const auto whole = static_cast<int64_t>(rest);
    rest = 1 / (rest - std::floor(rest));
    const int64_t numerator = whole * numerators[1] + numerators[0],
                  denominator = whole * denominators[1] + denominators[0];
    if (std::max(numerator, denominator) > kLargestTerm) break;
    numerators = {numerators[1], numerator};
    denominators = {denominators[1], denominator};
  }
  return Fraction{x < 0 ? -numerators[1] : numerators[1], denominators[1]};
}

bool is_modest(const Sym& x) {
  const auto fits = [](int64_t number) { return number > -kLargestPart && number < kLargestPart; };
  return fits(x.hint()) && fits(x.constant_term()) && std::ranges::all_of(x.terms(), fits, &Term::coefficient);
}

// What the float would be if nothing were rounded.
std::optional<Fraction> fraction_for(const Expr& x) {
  if (is_constant(x)) return fraction_near(static_cast<double>(value_of(x)));
  if (x->op == ScalarOp::Position) return Fraction{x->coords.front(), 1};
  std::vector<Fraction> parts;
  for (const Expr& operand : x->operands) {
    const std::optional<Fraction> part = fraction_for(operand);
    if (!part || !is_modest(part->numerator) || !is_modest(part->denominator)) return std::nullopt;
    parts.push_back(*part);
  }
  if (parts.empty()) return std::nullopt;
  const auto& [a, b] = parts.front();
  const auto& [c, d] = parts.back();
  switch (x->op) {
    case ScalarOp::Cast: return is_float(x->type) ? std::optional(parts.front()) : std::nullopt;
    case ScalarOp::Neg: return Fraction{-a, b};
    case ScalarOp::Add: return Fraction{a * d + c * b, b * d};
    case ScalarOp::Sub: return Fraction{a * d - c * b, b * d};
    case ScalarOp::Mul: return Fraction{a * c, b * d};
    case ScalarOp::Div: return provably_nonnegative(c - 1) ? std::optional(Fraction{a * d, b * c}) : std::nullopt;
    default: return std::nullopt;
  }
}

}  // namespace

// Rounding can leave a float just short of the whole number that the fraction gives. A guard tells the two cases apart.
Sym rounded_down(Builder& b, const Expr& real) {
  if (const std::optional<Fraction> fraction = is_constant(real) ? std::nullopt : fraction_for(real)) {
    const Sym exact = fraction->numerator / fraction->denominator;
    for (const Sym& guess : {exact, exact - 1, exact + 1}) {
      if (b.holds(eq(floor(real), cast(position(guess), DType::Float64)))) return guess;
    }
  }
  const double value = std::floor(b.pin(real));
  if (!(std::abs(value) < 0x1p63)) fail("{} is not a 64-bit integer", value);
  return static_cast<int64_t>(value);
}

}  // namespace tiercel
