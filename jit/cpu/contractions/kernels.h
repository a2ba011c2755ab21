// CPU kernels for contractions. docs/architecture.md explains the choice between their forms.
#pragma once

#include "jit/cpu/lanes/lane_group.h"
#include "jit/kernel/target.h"
#include "jit/loops/loop_ir.h"

namespace tiercel {

// A task is an item of the batch, and further digits in these bases.
void for_each_item(KernelContext& context, const Contraction& c, const Sizes& bases,
                   const std::function<void(const LaneGroup& item, std::span<const Reg> digits)>& body);

// How many threads it is worth dividing for.
int sharers_of(const Contraction& c, const CpuTarget& target);

LoweredKernel lower_contraction(const Contraction& contraction, int lanes, const CpuTarget& target);
LoweredKernel lower_attention(const Attention& attention, int lanes, const CpuTarget& target);
LoweredKernel lower_expansion(const Expansion& expansion, int lanes, const CpuTarget& target);

// What uses the rows of a contraction as soon as a tile's height of them are stored, with all of their columns.
struct Sequel {
  int first_row;  // a variable that the destination may use, which holds the first of those rows
  std::function<void()> begin_task;
  std::function<void(const LaneGroup& item, Range rows)> use_rows;
  Expr prefetched;  // a place for each row and column, near what it will write for them
};

// Returns the cost of the largest task.
Sym write_tiles(KernelContext& context, const Contraction& c, const CpuTarget& target, const Sequel* sequel = nullptr);
// One channel of one image.
void write_depthwise_plane(KernelContext& context, const Contraction& c, const LaneGroup& item);

LoweredKernel lower_depthwise(const Contraction& contraction, int lanes);
LoweredKernel lower_quantized(const Contraction& contraction, int lanes, const CpuTarget& target);
LoweredKernel lower_strips(const Contraction& contraction, int lanes, const CpuTarget& target);
// Nothing unless one side is a few vectors, and the other a matrix that is consecutive along one of its axes.
std::optional<LoweredKernel> lower_matrix_vector(const Contraction& contraction, int lanes, const CpuTarget& target);

}  // namespace tiercel
