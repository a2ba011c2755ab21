#include "jit/cpu/schedule.h"

#include <algorithm>
#include <cmath>

#include "ir/scalar/bounds.h"
#include "jit/cpu/lanes/loop_writer.h"
#include "jit/cpu/lanes/turns.h"
#include "jit/passes/contractions.h"
#include "jit/policy.h"

namespace tiercel {
namespace {

bool has_reduction(const Loop& loop) {
  return std::ranges::count(loop.statements, Statement::Kind::Reduce, &Statement::kind) > 0;
}

class CostModel {
 public:
  CostModel(const Nest& nest, int lanes) : nest_(nest), lanes_(lanes) {}

  // With lanes along an outer axis, an axis of the loop, or none.
  double of(const Loop& loop, const Axis* along) const {
    const VarSet lane = along ? var_bit(along->id) : 0;
    const auto trips = [&](const std::vector<Axis>& axes) {
      double total = 1;
      for (const Axis& axis : axes)
        total *= std::ceil(static_cast<double>(trips_of(axis)) / (lane & var_bit(axis.id) ? lanes_ : 1));
      return total;
    };
    VarSet inner = 0;
    for (const Axis& axis : loop.axes) inner |= var_bit(axis.id);
    const double steps = trips(loop.axes);
    double per_row = loop.axes.empty()
                         ? 0
                         : policy::kLoopEntry * steps /
                               std::ceil(static_cast<double>(trips_of(loop.axes.back())) / (lane & inner ? lanes_ : 1));
    if (has_reduction(loop) && (lane & inner)) per_row += policy::kSumOfLanes;
    for_each_node(loop.roots(), [&](const Expr& x) {
      if (x->vars == 0) return;
      double cost = cost_of(x->op);
      if (x->op == ScalarOp::Load && along && !is_contiguous_or_uniform(x, *along)) {
        const bool written =
            std::ranges::any_of(loop.statements, [&](const Statement& s) { return same(s.destination, x); });
        cost = lanes_ * (written ? policy::kScatterPerLane : policy::kGatherPerLane);
        if (written ? stores_by_turns(nest_, loop, *along) : steps_by(x, *along, 2) || steps_by(x, *along, -1))
          cost = policy::kEveryOther;
      }
      per_row += x->vars & inner ? cost * steps : cost;  // the rest is hoisted
    });
    return per_row * trips(nest_.outer);
  }

  static bool is_contiguous_or_uniform(const Expr& load, const Axis& axis) {
    const std::optional<Sym> step = coefficient_of(load->coords.front(), axis.id);
    return step && (step->is(0) || step->is(1));
  }

 private:
  const Nest& nest_;
  int lanes_;
};

bool can_hold_lanes(const Nest& nest, const Axis& axis) {
  for (const Loop& loop : nest.loops) {
    if (std::ranges::any_of(loop.axes, [&](const Axis& inner) { return inner.extent.vars() & var_bit(axis.id); }))
      return false;
  }
  if (!nest.ordered) return true;
  // Lanes store in order, but to combine with what is there they must have places of their own.
  const Statement& statement = nest.loops.front().statements.front();
  const std::optional<Sym> step = coefficient_of(statement.destination->coords.front(), axis.id);
  return &axis == &nest.outer.back() && (statement.combine == Combine::Replace || (step && step->is(1)));
}

void move_last(std::vector<Axis>& axes, const Axis* axis) {
  const auto place = axes.begin() + (axis - axes.data());
  std::rotate(place, place + 1, axes.end());
}

// Bodies that are woven together cannot branch around one.
bool has_costly_arm(const Loop& loop) {
  bool has = false;
  for_each_node(loop.roots(), [&](const Expr& x) {
    has = has || (x->op == ScalarOp::Select &&
                  std::abs(cost_of(x->operands[1]) - cost_of(x->operands[2])) >= policy::kLeastSkippedCost);
  });
  return has;
}

// Several vectors at once hide the latency of an accumulator or of a function, and the overhead of a short body.
int unroll_for(std::span<const Loop> loops, int64_t trips, int lanes) {
  int cost = 0;
  for (const Loop& loop : loops) cost += cost_of(loop);
  const bool accumulates = std::ranges::any_of(loops, has_reduction);
  int unroll = accumulates ? (cost <= policy::kBriefAccumulation ? 4 : 2) : (cost <= policy::kBriefBody ? 2 : 1);
  const bool is_woven = cost > policy::kBriefBody
                            ? cost <= policy::kLongestWovenBody && std::ranges::none_of(loops, has_costly_arm)
                            : cost > policy::kLeastWovenCost && cost <= policy::kBriefBody / 2;
  if (!accumulates && (is_woven || cost <= policy::kTrivialBody) && trips >= policy::kLeastTripsForFourBodies)
    unroll = 4;
  while (unroll > 1 && trips < int64_t{unroll} * lanes) unroll /= 2;
  return unroll;
}

// A Map that interleaves has its shortest axis among the rows.
void make_loop_of_turns(Nest& nest) {
  if (nest.ordered || nest.outer.size() < 2 || nest.loops.size() != 1 || !nest.loops.front().axes.empty()) return;
  Nest turned = nest;
  turned.row_values.clear();
  turned.loops.front().axes = {turned.outer.back()};
  turned.outer.pop_back();
  if (stores_by_turns(turned, turned.loops.front(), turned.outer.back())) nest = std::move(turned);
}

// What a row computes only for its turns moves into them, so that they see where it comes from.
void inline_into_turns(Nest& nest) {
  const auto is_only_read_here = [](const Statement& s) { return !s.is_stored && s.kind == Statement::Kind::Store; };
  if (nest.loops.size() != 2 || !nest.loops.front().axes.empty() || nest.outer.empty() ||
      !std::ranges::all_of(nest.loops.front().statements, is_only_read_here) ||
      !stores_by_turns(nest, nest.loops.back(), nest.outer.back()))
    return;
  const std::vector<Statement>& once = nest.loops.front().statements;
  Rewriter forward;
  forward.loads = [&](const ExprNode& old, const Index&, const Expr&) {
    const auto found = std::ranges::find(once, old.id, [](const Statement& s) { return s.destination->id; });
    return found == once.end() ? Expr() : found->value;
  };
  for (Statement& statement : nest.loops.back().statements) statement.value = forward(statement.value);
  nest.loops.erase(nest.loops.begin());
}

void choose_lanes(CpuSchedule& schedule, int lanes) {
  Nest& nest = schedule.nest;
  const CostModel model(nest, lanes);
  std::vector<const Axis*> within;
  double best = 0;
  for (const Loop& loop : nest.loops) {
    const Axis* choice = nullptr;
    double least = model.of(loop, nullptr);
    for (auto axis = loop.axes.rbegin(); axis != loop.axes.rend() && !loop.is_scan(); ++axis) {
      if (const double cost = model.of(loop, &*axis); cost < least) least = cost, choice = &*axis;
    }
    within.push_back(choice);
    best += least;
  }
  const Axis* across = nullptr;
  for (auto axis = nest.outer.rbegin(); axis != nest.outer.rend(); ++axis) {
    if (!can_hold_lanes(nest, *axis)) continue;
    // Any but the innermost axis in memory costs cache lines that the model does not count.
    double cost = 0;
    for (const Loop& loop : nest.loops)
      cost += model.of(loop, &*axis) * (axis == nest.outer.rbegin() ? 1 : policy::kOuterLanesPenalty);
    if (cost < best) best = cost, across = &*axis;
  }
  schedule.lanes_are_rows = across != nullptr;
  schedule.loop_unrolls.assign(nest.loops.size(), 0);
  if (across) {
    schedule.row_unroll = unroll_for(nest.loops, trips_of(*across), lanes);
    move_last(nest.outer, across);
    return;
  }
  for (size_t i = 0; i < nest.loops.size(); ++i) {
    if (!within[i]) continue;
    Loop& loop = nest.loops[i];
    schedule.loop_unrolls[i] = unroll_for({&loop, 1}, trips_of(*within[i]), lanes);
    move_last(loop.axes, within[i]);
  }
}

// Of one iteration of the first `axes` outer axes, at the sizes that were recorded.
double work_within(const Nest& nest, size_t axes) {
  double work = 0;
  for (const Loop& loop : nest.loops) work += cost_of(loop) * static_cast<double>(trips_of(loop.axes));
  for (const Axis& axis : std::span(nest.outer).subspan(axes)) work *= static_cast<double>(trips_of(axis));
  return work;
}

void divide_into_tasks(CpuSchedule& schedule, int lanes) {
  const Nest& nest = schedule.nest;
  for (const Loop& loop : nest.loops) {
    Sym cost = cost_of(loop);
    for (const auto* axes : {&nest.outer, &loop.axes}) {
      for (const Axis& axis : *axes) cost = cost * upper_bound(axis.extent).value();
    }
    schedule.cost = schedule.cost + cost;
  }
  if (schedule.cost.is_constant() && schedule.cost.hint() < policy::kLeastParallelCost) return;
  const size_t most_axes = std::min(nest.outer.size() - static_cast<size_t>(schedule.lanes_are_rows),
                                    nest.ordered ? nest.independent_axes : SIZE_MAX);
  int64_t surely = 1;  // a symbolic extent may be as small as 2 in the next call
  int64_t likely = 1;
  while (surely < policy::kWantedTasks && schedule.task_axes < most_axes) {
    if (likely >= policy::kWantedTasks && work_within(nest, schedule.task_axes + 1) < policy::kLeastTaskWork) return;
    const Sym& extent = nest.outer[schedule.task_axes++].extent;
    surely *= extent.is_constant() ? extent.hint() : 2;
    likely = std::min(likely, policy::kWantedTasks) * std::min(extent.hint(), policy::kWantedTasks);
  }
  if (surely >= policy::kWantedTasks || !schedule.lanes_are_rows || nest.ordered) return;
  const Sym& extent = nest.outer.back().extent;
  const bool has_inner_loop = std::ranges::any_of(nest.loops, [](const Loop& loop) { return !loop.axes.empty(); });
  const int64_t step = int64_t{lanes} * schedule.row_unroll;
  const int64_t wanted = std::clamp<int64_t>(extent.hint() * surely / policy::kWantedTasks,
                                             has_inner_loop ? step : policy::kLeastTaskLanes, policy::kMostTaskLanes);
  if (extent.is_constant() && extent.hint() <= wanted) return;
  schedule.block = wanted / step * step;
}

}  // namespace

CpuSchedule schedule_for_cpu(Nest nest, int lanes) {
  simplify_axes(nest);
  make_loop_of_turns(nest);
  inline_into_turns(nest);
  CpuSchedule schedule{std::move(nest)};
  choose_lanes(schedule, lanes);
  divide_into_tasks(schedule, lanes);
  return schedule;
}

}  // namespace tiercel
