#pragma once

#include <span>

#include "ir/scalar/expr.h"

namespace tiercel {

// The highest power comes first. Each step of Horner's rule waits for the last, so a long polynomial's higher terms go
// in two chains, of the even and of the odd powers. The lowest terms set the error, and so they stay in one.
inline Expr polynomial(const Expr& x, std::span<const double> coefficients) {
  constexpr size_t kLongestChain = 10, kLowTerms = 3;
  Expr sum = constant(x->type, coefficients.front());
  size_t next = 1;
  if (coefficients.size() > kLongestChain) {
    Expr other = constant(x->type, coefficients[1]);
    for (next = 2; next + 2 + kLowTerms <= coefficients.size(); next += 2) {
      sum = fma(sum, x * x, coefficients[next]);
      other = fma(other, x * x, coefficients[next + 1]);
    }
    sum = fma(sum, x, other);
  }
  for (const double coefficient : coefficients.subspan(next)) sum = fma(sum, x, coefficient);
  return sum;
}

}  // namespace tiercel
