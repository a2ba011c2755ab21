#include "jit/cpu/lowering.h"

#include <algorithm>

#include "jit/cpu/contractions/kernels.h"
#include "jit/cpu/lanes/bfloat16_pairs.h"
#include "jit/cpu/lanes/loop_writer.h"
#include "jit/cpu/pieces.h"
#include "jit/cpu/special_nests.h"
#include "jit/policy.h"

namespace tiercel {
namespace {

// `range` is along the whole axis. A masked vector is slow, so a piece's last vector overlaps the one before if it can.
void run_piece(KernelBuilder& k, const Piece& piece, Range range, bool may_overlap, int unroll,
               const LaneGroup& outer) {
  LoopWriter loops(k);
  const Axis& axis = piece.nest.outer.back();
  const LoopWriter::Body row = [&](Groups& rows) {
    for (const Loop& loop : piece.nest.loops) loops.run_loop(piece.nest, loop, 0, true, rows);
  };
  const Reg offset = LaneGroup(outer).scalar(piece.begin), length = LaneGroup(outer).scalar(axis.extent);
  const Reg begin = k.greater(k.subtract(range.begin, offset), k.scalar(0));
  const Reg end = k.greater(k.lesser(k.subtract(range.end, offset), length), begin);
  if (axis.extent.is_constant() && axis.extent.hint() <= policy::kLongestScalarPiece)
    return loops.step_through(axis.id, begin, end, {outer}, row);
  const int64_t count = k.constant_value(k.subtract(end, begin)).value_or(0);
  if (!may_overlap || count < k.lanes()) return loops.from_anywhere(axis.id, {begin, end}, unroll, outer, row);
  loops.from_anywhere(axis.id, {begin, k.plus(end, -(count % k.lanes()))}, unroll, outer, row);
  if (count % k.lanes() != 0) loops.from_anywhere(axis.id, {k.plus(end, -k.lanes()), end}, 1, outer, row);
}

LoweredKernel lower_nest(const Nest& unscheduled, int lanes) {
  const CpuSchedule schedule = schedule_for_cpu(unscheduled, lanes);
  for (const auto special : {lower_scan, lower_transposition}) {
    if (std::optional<LoweredKernel> kernel = special(schedule, lanes)) return *std::move(kernel);
  }
  const Nest& nest = schedule.nest;
  KernelContext context(lanes, schedule.lanes_are_rows ? lanes * schedule.row_unroll : 1, nest.writes());
  for (const auto& [id, bytes] : nest.row_buffers) context.add_row_buffer(id, bytes);
  KernelBuilder& k = context.k;
  LoopWriter loops(k);
  const LoopWriter::Body row = [&](Groups& rows) {
    for (size_t i = 0; i < nest.loops.size(); ++i)
      loops.run_loop(nest, nest.loops[i], schedule.loop_unrolls[i], schedule.lanes_are_rows, rows);
  };
  const std::span<const Axis> outer = nest.outer;
  Sizes bases;
  for (const Axis& axis : outer.first(schedule.task_axes)) bases.push_back(axis.extent);
  if (schedule.block != 0) bases.push_back(ceil_div(outer.back().extent, schedule.block));
  context.for_each_task(bases, [&](const std::vector<Reg>& digits) {
    Groups start = {LaneGroup(context)};
    for (size_t i = 0; i < schedule.task_axes; ++i) start = {start.front().at(outer[i].id, digits[i])};
    const std::span<const Axis> rest = outer.subspan(schedule.task_axes);
    if (!schedule.lanes_are_rows) return loops.one_at_a_time(rest, start, row);
    Reg begin = k.scalar(0);
    Reg end = context.invariant(outer.back().extent);
    if (schedule.block != 0) {
      begin = k.times(digits.back(), schedule.block);
      end = k.lesser(k.plus(begin, schedule.block), end);
    }
    const bool whole_steps = exact_quotient(outer.back().extent, int64_t{lanes} * schedule.row_unroll).has_value();
    const std::vector<Piece> pieces = pieces_of(nest);
    const bool may_overlap = !pieces.empty() && may_repeat_elements(nest);
    loops.one_at_a_time(rest.first(rest.size() - 1), start, [&](Groups& groups) {
      for (const Piece& piece : pieces)
        run_piece(k, piece, {begin, end}, may_overlap, schedule.row_unroll, groups.front());
      if (!pieces.empty()) return;
      if (suits_pairs(nest)) {
        const Reg done = run_in_pairs(k, nest, {begin, end}, schedule.row_unroll, groups.front());
        return loops.from_anywhere(outer.back().id, {done, end}, 1, groups.front(), row);
      }
      loops.by_vectors(outer.back().id, begin, end, schedule.row_unroll, whole_steps, groups.front(), row);
    });
  });
  return std::move(context).finish(schedule.cost);
}

bool has_wide_lanes(const KernelIr& kernel) {
  return std::ranges::any_of(kernel.blocks, [&](const std::vector<Reg>& block) {
    return std::ranges::any_of(block, [&](Reg reg) { return is_wide(kernel.instructions[reg].type); });
  });
}

}  // namespace

LoweredKernel lower_for_cpu(const Step& step, const CpuTarget& target) {
  const auto lower = [&](int lanes) {
    if (const auto* nest = std::get_if<Nest>(&step)) return lower_nest(*nest, lanes);
    if (const auto* fused = std::get_if<Attention>(&step)) return lower_attention(*fused, lanes, target);
    if (const auto* fused = std::get_if<Expansion>(&step)) return lower_expansion(*fused, lanes, target);
    return lower_contraction(std::get<Contraction>(step), lanes, target);
  };
  // Every value has one register, so a kernel with any 64-bit vector has half as many lanes throughout.
  const Contraction* contraction = std::get_if<Contraction>(&step);
  if (const auto* attention = std::get_if<Attention>(&step)) contraction = &attention->scores;
  if (const auto* expansion = std::get_if<Expansion>(&step)) contraction = &expansion->dense;
  if (contraction && size_of(contraction->type) == 8) return lower(target.vector_bytes / 8);
  LoweredKernel kernel = lower(target.vector_bytes / 4);
  return has_wide_lanes(kernel.ir) ? lower(target.vector_bytes / 8) : kernel;
}

}  // namespace tiercel
