// An elementwise loop over bfloat16s takes two in each lane. The even and the odd elements are then a shift or a mask
// from float32, and nothing moves between lanes.
#pragma once

#include "jit/cpu/lanes/lane_group.h"
#include "jit/loops/loop_ir.h"

namespace tiercel {

// Of the nest's last outer axis.
bool suits_pairs(const Nest& nest);

// Runs as many whole steps of the range as there are, and returns where they end.
Reg run_in_pairs(KernelBuilder& k, const Nest& nest, Range range, int unroll, const LaneGroup& outer);

// Both are bfloat16s in float32 form, so their low halves are zero.
Reg pair_of(KernelBuilder& k, Reg first, Reg second);

}  // namespace tiercel
