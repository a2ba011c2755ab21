// The nest goes a square at a time. What it would gather is first loaded along its own rows, turned in registers and
// left in scratch, so that every line of memory is used whole.
#include <algorithm>

#include "jit/cpu/lanes/loop_writer.h"
#include "jit/cpu/special_nests.h"
#include "jit/passes/contractions.h"

namespace tiercel {
namespace {

constexpr int64_t kSide = policy::kTurnedSide;

// The loads that are consecutive along `rows`, and neither that nor constant along `columns`.
std::vector<Expr> loads_across(const Loop& loop, const Axis& rows, const Axis& columns) {
  std::vector<Expr> found;
  for_each_load(loop.roots(), [&](const Expr& load) {
    const bool is_plain = load->operands.empty() && !(load->coords.front().vars() & kReadsData);
    const bool is_stored =
        std::ranges::any_of(loop.statements, [&](const Statement& s) { return s.destination->id == load->id; });
    if (is_plain && !is_stored && steps_by(load, rows, 1) && !steps_by(load, columns, 0) && !steps_by(load, columns, 1))
      found.push_back(load);
  });
  return found;
}

class TurningKernel {
 public:
  TurningKernel(const CpuSchedule& schedule, Axis rows, Axis columns, int lanes)
      : nest_(schedule.nest),
        cost_(schedule.cost),
        rows_(std::move(rows)),
        columns_(std::move(columns)),
        sources_(loads_across(nest_.loops.front(), rows_, columns_)),
        context_(lanes, 1, nest_.writes()),
        k_(context_.k) {
    Rewriter staged;
    staged.loads = [&](const ExprNode& old, const Index& coords, const Expr& mask) {
      const Expr given = load(old.id, old.storage, coords, mask);
      const auto found = std::ranges::find_if(sources_, [&](const Expr& source) { return same(source, given); });
      return found == sources_.end() ? Expr() : cast(copy_of(found - sources_.begin()), given->type);
    };
    for (Statement& statement : nest_.loops.front().statements) statement.value = staged(statement.value);
    for (int64_t i = 0; i < std::ssize(sources_); ++i)
      context_.add_row_buffer(copy_of(i)->id, kSide * kSide * size_of(copy_of(i)->storage));
  }

  LoweredKernel write() && {
    std::vector<Axis> others = nest_.outer;
    std::erase_if(others, [&](const Axis& axis) { return axis.id == rows_.id || axis.id == columns_.id; });
    Sizes bases;
    for (const Axis& axis : others) bases.push_back(axis.extent);
    bases.insert(bases.end(), {ceil_div(rows_.extent, kSide), ceil_div(columns_.extent, kSide)});
    context_.for_each_task(bases, [&](const std::vector<Reg>& digits) {
      LaneGroup item(context_);
      for (size_t i = 0; i < others.size(); ++i) item = item.at(others[i].id, digits[i]);
      const Reg top = k_.times(digits.end()[-2], kSide), left = k_.times(digits.back(), kSide);
      run_square(item.at(kTop, top).at(kLeft, left), top, left);
    });
    return std::move(context_).finish(cost_);
  }

 private:
  // Variables for the square's corner.
  static constexpr int kTop = kMaxVars - 2, kLeft = kMaxVars - 1;

  Expr copy_of(int64_t number) const {
    const Sym place =
        (var_of(rows_) - Sym::var(kTop, rows_.extent)) * kSide + var_of(columns_) - Sym::var(kLeft, columns_.extent);
    return load(-1 - static_cast<int>(number), in_lanes(sources_[number])->type, {place});
  }

  Reg end_of(const Axis& axis, Reg begin) { return k_.lesser(k_.plus(begin, kSide), context_.invariant(axis.extent)); }
  bool is_whole(const Axis& axis) const { return exact_quotient(axis.extent, k_.lanes()).has_value(); }

  void stage(const LaneGroup& item, int64_t number, Reg top, Reg left) {
    const Reg right = end_of(columns_, left);
    const int64_t kept = rows_.extent.is_constant() ? std::min<int64_t>(rows_.extent.hint(), k_.lanes()) : k_.lanes();
    k_.loop(left, right, k_.lanes(), [&](Reg column) {
      k_.loop(top, end_of(rows_, top), k_.lanes(), [&](Reg row) {
        const Reg mask = is_whole(rows_) ? kNoReg : k_.lanes_below(k_.subtract(end_of(rows_, top), row));
        std::vector<Reg> square;
        for (int i = 0; i < k_.lanes(); ++i) {
          const LaneGroup line = is_whole(columns_)
                                     ? item.at(columns_.id, column, i)
                                     : item.at(columns_.id, k_.lesser(k_.plus(column, i), k_.plus(right, -1)));
          square.push_back(line.along(rows_.id, row, 0, mask).vector(in_lanes(sources_[number])));
        }
        k_.transpose(square);
        for (int i = 0; i < kept; ++i)
          item.at(rows_.id, row, i).along(columns_.id, column, 0, kNoReg).store(copy_of(number), square[i]);
      });
    });
  }

  void run_square(const LaneGroup& item, Reg top, Reg left) {
    for (int64_t i = 0; i < std::ssize(sources_); ++i) k_.isolated([&] { stage(item, i, top, left); });
    LoopWriter loops(k_);
    loops.step_through(rows_.id, top, end_of(rows_, top), {item}, [&](Groups& row) {
      loops.by_vectors(columns_.id, left, end_of(columns_, left), 1, is_whole(columns_), row.front(),
                       [&](Groups& groups) { loops.run_loop(nest_, nest_.loops.front(), 0, true, groups); });
    });
  }

  Nest nest_;
  Sym cost_;
  Axis rows_, columns_;
  std::vector<Expr> sources_;
  KernelContext context_;
  KernelBuilder& k_;
};

}  // namespace

std::optional<LoweredKernel> lower_transposition(const CpuSchedule& schedule, int lanes) {
  const Nest& nest = schedule.nest;
  if (nest.ordered || nest.loops.size() != 1 || !nest.loops.front().axes.empty()) return std::nullopt;
  const Loop& loop = nest.loops.front();
  if (std::ranges::any_of(nest.outer, [](const Axis& axis) { return axis.id >= kMaxVars - 2; })) return std::nullopt;
  const auto columns = std::ranges::find_if(nest.outer, [&](const Axis& axis) {
    return std::ranges::all_of(loop.statements, [&](const Statement& s) {
      return s.kind == Statement::Kind::Store && (!s.is_stored || steps_by(s.destination, axis, 1));
    });
  });
  if (columns == nest.outer.end() || trips_of(*columns) < std::min(lanes, policy::kLeastTurnedColumns))
    return std::nullopt;
  for (const Axis& rows : nest.outer) {
    const std::vector<Expr> loads = loads_across(loop, rows, *columns);
    if (loads.empty() || std::ssize(loads) > policy::kMostTurnedLoads || trips_of(rows) <= 2) continue;
    return TurningKernel(schedule, rows, *columns, lanes).write();
  }
  return std::nullopt;
}

}  // namespace tiercel
