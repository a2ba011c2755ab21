// How a tiled contraction is cut up, to suit the caches and the threads.
#pragma once

#include "jit/cpu/contractions/orientation.h"
#include "jit/kernel/target.h"

namespace tiercel {

struct TileBlocks {
  Sym depth, rows, lanes;     // in a block, at most
  Sym row_parts, lane_parts;  // a task takes one of each
  int64_t row_grain = 1, lane_grain = 1;
  // A few lanes past the last whole vector, as a 7 x 7 image has, are quicker one by one than as a vector.
  int64_t stragglers = 0;
  // The packed operand is the weights, read along their rows: each block is fetched while the one before is in use.
  bool streams_panels = false;
};

TileBlocks choose_blocks(const Contraction& c, const Orientation& way, int lanes, const CpuTarget& target,
                         bool keeps_lanes_whole);

}  // namespace tiercel
