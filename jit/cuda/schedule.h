// How a GPU's threads share a nest. A team of threads works on each row, and a block holds whole teams.
#pragma once

#include "jit/loops/loop_ir.h"

namespace tiercel::cuda {

constexpr int kWarp = 32, kBlock = 256;

struct Schedule {
  Nest nest;  // with its axes reordered, split and merged
  // It has no loops within a row, so neighbouring rows may be taken as one wide access.
  bool is_pointwise = false;
  int team = 1;  // up to a warp, or a whole block, unless the teams interleave
  // Neighbouring threads are then on neighbouring rows, because those are what lie side by side in memory.
  bool interleaves = false;
};

Schedule schedule_for_gpu(Nest nest);

// How many parts to cut a reduction into, so that it fills a GPU. 1 is not to cut it.
int64_t reduction_parts(int64_t results, int64_t length, bool goes_down_columns);

}  // namespace tiercel::cuda
