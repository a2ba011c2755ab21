// The loops of a kernel: masked tails, and accumulators.
#pragma once

#include "jit/cpu/lanes/lane_group.h"
#include "jit/loops/loop_ir.h"

namespace tiercel {

using Groups = std::vector<LaneGroup>;

// A truth as an int32, which can be stored and moved between lanes, and any other value as it is.
Expr in_lanes(const Expr& x);
// What a Reduce or a Scan accumulates.
Expr carried_value(const Statement& statement);
// Undoes either.
Reg from_lanes(KernelBuilder& k, Reg value, DType type);

// Of one iteration.
int cost_of(const Loop& loop);

class LoopWriter {
 public:
  using Body = std::function<void(Groups&)>;

  // A loop that goes an element at a time takes `abreast` of them in each step, so that few rows still give the CPU
  // work that need not wait. That is a power of two, and a `part` of the loop begins on a multiple of it.
  explicit LoopWriter(KernelBuilder& k, int abreast = 1) : k_(k), abreast_(abreast) {}

  void step_through(int var, Reg begin, Reg end, const Groups& groups, const Body& body);
  void one_at_a_time(std::span<const Axis> axes, Groups& groups, const Body& body);
  // `begin` is a whole number of steps. What is left after the last whole step goes a vector at a time, under a mask.
  void by_vectors(int var, Reg begin, Reg end, int unroll, bool whole_steps, const LaneGroup& outer, const Body& body);
  // The same from any beginning.
  void from_anywhere(int var, Range range, int unroll, const LaneGroup& outer, const Body& body);
  // One of a nest's loops. With an `unroll` of 0 it goes an element at a time, and may keep to a part of its last axis.
  void run_loop(const Nest& nest, const Loop& loop, int unroll, bool lanes_are_rows, Groups& rows,
                std::optional<Range> part = {});

 private:
  void in_steps(int var, Range steps, Reg end, int unroll, bool whole_vectors, const LaneGroup& outer,
                const Body& body);
  void step_abreast(int var, Range range, const Groups& groups, const Body& body);

  KernelBuilder& k_;
  int abreast_;
};

}  // namespace tiercel
