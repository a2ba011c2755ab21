// What a lane of a register may hold, and how operations carry that on. Bounds never leave out a possible value.
#pragma once

#include <cmath>

#include "jit/kernel/kernel_ir.h"

namespace tiercel {

// Both ends are included. A truth is 0 or 1.
struct Bounds {
  double low = -HUGE_VAL, high = HUGE_VAL;

  static Bounds exactly(double value) { return {value, value}; }
  bool is_exact() const { return low == high; }
};

Bounds bounds_of(ScalarOp op, Bounds a, Bounds b, Bounds c);
Bounds floored_quotient(Bounds a, Bounds b);
// After a register of this type has rounded or wrapped it.
Bounds as_held_in(Type type, Bounds x);

}  // namespace tiercel
