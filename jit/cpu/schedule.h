// How a nest runs on a CPU: the order of its axes, which of them fill vectors, and how threads share the rows.
#pragma once

#include "jit/loops/loop_ir.h"

namespace tiercel {

struct CpuSchedule {
  Nest nest;  // with its axes reordered, split and merged

  // Either each lane is a row of its own, along the last outer axis, or each loop may fill lanes along its last axis.
  bool lanes_are_rows = false;
  int row_unroll = 1;
  // For each loop, how many vectors an iteration takes. 0 if it goes one element at a time.
  std::vector<int> loop_unrolls;

  // A task is an iteration of the first `task_axes` outer axes, and of the lane axis in blocks if `block` is not 0.
  size_t task_axes = 0;
  int64_t block = 0;
  // Of the whole nest, in vector instructions times lanes.
  Sym cost;
};

CpuSchedule schedule_for_cpu(Nest nest, int lanes);

}  // namespace tiercel
