// Where each value lives while a trace runs.
#pragma once

#include <vector>

#include "jit/loops/loop_ir.h"

namespace tiercel {

struct Placement {
  enum class Region : uint8_t { Input, Output, Constant, Arena };

  int node;
  Region region;
  int index;  // the input's slot, the output's place, the Constant node, or the arena's slot
};

struct MemoryPlan {
  std::vector<Placement> placements;
  // Values whose lifetimes do not meet share a slot, which is as large as the largest of these byte counts.
  std::vector<Sizes> slots;
  // The writes to inputs that could not be done in place, to be copied after the last step.
  std::vector<Commit> copies;
};

MemoryPlan plan_memory(const Trace& trace, const std::vector<Step>& steps);

// For each step, whether threads must wait for each other before it.
std::vector<bool> find_barriers(const Trace& trace, const std::vector<Step>& steps, const MemoryPlan& memory);

}  // namespace tiercel
