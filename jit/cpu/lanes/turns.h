// A loop that fills a few neighbouring places for each row, such as the two parts of a complex number. With rows in
// lanes, its results make whole vectors together.
#pragma once

#include "jit/cpu/lanes/lane_group.h"
#include "jit/loops/loop_ir.h"

namespace tiercel {

bool stores_by_turns(const Nest& nest, const Loop& loop, const Axis& rows);

// The lanes of `rows` run along the nest's last outer axis.
void store_by_turns(KernelBuilder& k, const Nest& nest, const Loop& loop, const LaneGroup& rows);

}  // namespace tiercel
