// Floats must be combined in order, so a square of rows and columns is turned to put a row in each lane. What may be
// combined in any grouping runs through the lanes of one row in a few doubling steps.
#include "jit/cpu/lanes/loop_writer.h"
#include "jit/cpu/special_nests.h"
#include "jit/passes/contractions.h"

namespace tiercel {
namespace {

class ScanKernel {
 public:
  ScanKernel(const CpuSchedule& schedule, int lanes)
      : schedule_(schedule),
        statement_(schedule.nest.loops.front().statements.front()),
        along_(schedule.nest.loops.front().axes.front()),
        value_(carried_value(statement_)),
        op_(op_of(statement_.combine, statement_.value->type)),
        context_(lanes, 1, schedule.nest.writes()),
        k_(context_.k) {}

  // With `turns`, a task is a vector's worth of the last outer axis.
  LoweredKernel write(bool turns) && {
    const std::vector<Axis>& outer = schedule_.nest.outer;
    Sizes bases;
    for (const Axis& axis : outer) bases.push_back(axis.extent);
    if (turns) bases.back() = ceil_div(bases.back(), k_.lanes());
    context_.for_each_task(bases, [&](const std::vector<Reg>& digits) {
      LaneGroup row(context_);
      for (size_t i = 0; i < outer.size(); ++i) row = row.at(outer[i].id, digits[i]);
      const Reg so_far =
          k_.variable(row.vector(cast(identity_of(statement_.combine, statement_.value->type), value_->type)));
      turns ? run_rows(row, outer.back(), k_.times(digits.back(), k_.lanes()), so_far) : run_row(row, so_far);
    });
    return std::move(context_).finish(schedule_.cost);
  }

 private:
  void for_each_vector(const LaneGroup& row, const std::function<void(const LaneGroup&)>& body) {
    LoopWriter(k_).by_vectors(along_.id, k_.scalar(0), context_.invariant(along_.extent), 1,
                              exact_quotient(along_.extent, k_.lanes()).has_value(), row,
                              [&](Groups& groups) { body(groups.front()); });
  }

  void store(LaneGroup& group, Reg value) {
    group.store(statement_.destination, from_lanes(k_, value, statement_.value->type));
  }

  void run_row(const LaneGroup& row, Reg so_far) {
    for_each_vector(row, [&](LaneGroup group) {
      Reg own = group.vector(value_), total = own;
      for (int distance = 1; distance < k_.lanes(); distance *= 2) {
        int64_t later = 0;
        for (int lane = 0; lane < k_.lanes(); ++lane) later |= lane & distance ? 1 << lane : 0;
        const Reg is_later = k_.constant(Type::Mask, later);
        const Reg other = k_.pure({.code = Code::SwapLanes, .type = k_.type(own), .a = total, .imm = distance});
        own = k_.apply(ScalarOp::Select, is_later, k_.apply(op_, other, own), own);
        // Of two equal floats, an extreme is its second operand, and they may be zeros of either sign.
        const Reg both = k_.apply(op_, other, total);
        total = is_float(k_.type(own)) ? k_.apply(ScalarOp::Select, is_later, both, k_.apply(op_, total, other)) : both;
      }
      store(group, k_.apply(op_, so_far, own));
      k_.assign(so_far, k_.apply(op_, so_far, total));
    });
  }

  // Lanes past the last row repeat it.
  void run_rows(const LaneGroup& item, const Axis& rows, Reg first, Reg so_far) {
    const bool is_whole = exact_quotient(rows.extent, k_.lanes()).has_value();
    for_each_vector(item, [&](const LaneGroup& columns) {
      Groups groups;
      std::vector<Reg> square;
      for (int i = 0; i < k_.lanes(); ++i) {
        groups.push_back(is_whole
                             ? columns.at(rows.id, first, i)
                             : columns.at(rows.id, k_.lesser(k_.plus(first, i), context_.invariant(rows.extent - 1))));
        square.push_back(groups.back().vector(statement_.value));
      }
      k_.transpose(square);
      Reg last = so_far;
      for (Reg& column : square) {
        last = k_.apply(op_, last, k_.convert(k_.type(so_far), column));
        column = k_.convert(k_.type(column), last);
      }
      k_.assign(so_far, last);
      k_.transpose(square);
      for (int i = 0; i < k_.lanes(); ++i) store(groups[i], square[i]);
    });
  }

  const CpuSchedule& schedule_;
  const Statement& statement_;
  const Axis& along_;
  Expr value_;
  ScalarOp op_;
  KernelContext context_;
  KernelBuilder& k_;
};

}  // namespace

std::optional<LoweredKernel> lower_scan(const CpuSchedule& schedule, int lanes) {
  const Nest& nest = schedule.nest;
  if (nest.loops.size() != 1 || !nest.loops.front().is_scan() || !nest.row_buffers.empty()) return std::nullopt;
  const Statement& statement = nest.loops.front().statements.front();
  const Axis& along = nest.loops.front().axes.front();
  if (!steps_by(statement.destination, along, 1) || trips_of(along) < policy::kLeastTurnedRows) return std::nullopt;
  const bool rounds =
      is_float(statement.value->type) && (statement.combine == Combine::Sum || statement.combine == Combine::Product);
  if (rounds && (nest.outer.empty() || trips_of(nest.outer.back()) < policy::kLeastTurnedRows)) return std::nullopt;
  return ScanKernel(schedule, lanes).write(rounds);
}

}  // namespace tiercel
