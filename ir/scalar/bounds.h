// What is known of a Sym whatever its symbols and loop variables are. Nothing here records a guard.
#pragma once

#include "ir/scalar/sym.h"

namespace tiercel {

// Both ends are included, and may be infinite. long double holds every int64 exactly.
struct Interval {
  long double low, high;
};

Interval interval_of(const Sym& x);
bool fits_int32(const Sym& x);

// The largest value of `x` over its loop variables, in symbols alone.
std::optional<Sym> upper_bound(const Sym& x);

bool provably_nonnegative(const Sym& x);

}  // namespace tiercel
