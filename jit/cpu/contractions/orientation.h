// Which of a contraction's two axes is in lanes, and so which operand is packed.
#pragma once

#include "jit/loops/loop_ir.h"

namespace tiercel {

struct Orientation {
  Axis rows, lanes;
  Expr broadcast, packed;
};

// Its extent, or a guess at a symbolic one.
double typical(const Axis& axis);

bool is_large_on_both_sides(const Orientation& way);

Orientation orient(const Contraction& c, int lanes);
// Whether tiles multiply bfloat16s as they are, two levels at a time. The passes leave both operands narrow only then.
bool is_paired(const Contraction& c);
// Whether the destination is consecutive along the rows, and not along the lanes.
bool is_transposed(const Contraction& c, const Orientation& way);
// A large operand that is read across its rows would keep missing the cache, so its tiles are copied first.
bool packs_rows(const Contraction& c, const Orientation& way);
// From one level to the next, in the operand that is broadcast.
Sym depth_step(const Contraction& c, const Orientation& way);
// For each element.
double packing_cycles(const Contraction& c, const Orientation& way);

}  // namespace tiercel
