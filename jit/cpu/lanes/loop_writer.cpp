#include "jit/cpu/lanes/loop_writer.h"

#include <algorithm>

#include "ir/scalar/rewrite.h"
#include "jit/cpu/lanes/turns.h"
#include "jit/passes/contractions.h"
#include "jit/policy.h"

namespace tiercel {
namespace {

// One Reduce or Scan statement's running values: a part for each lane group. Truths are carried as int32.
class Accumulator {
 public:
  // A compensated sum moves its parts into totals now and then, and keeps what those additions round away.
  Accumulator(KernelBuilder& k, const Statement& statement, LaneGroup& row, size_t parts, size_t results,
              bool compensated)
      : k_(k),
        statement_(statement),
        value_(carried_value(statement)),
        op_(op_of(statement.combine, statement.value->type)),
        identity_(row.vector(cast(identity_of(statement.combine, statement.value->type), value_->type))),
        results_(results) {
    for (size_t i = 0; i < parts; ++i) parts_.push_back(k.variable(identity_));
    for (size_t i = 0; i < results && compensated; ++i)
      totals_.push_back({k.variable(identity_), k.variable(identity_)});
  }

  const Statement& statement() const { return statement_; }
  const Expr& value() const { return value_; }

  Reg add(size_t part, Reg value, Reg mask) {
    const Reg next = k_.apply(op_, value, parts_[part]);
    k_.assign(parts_[part], mask == kNoReg ? next : k_.apply(ScalarOp::Select, mask, next, parts_[part]));
    return next;
  }

  void flush() {
    using enum ScalarOp;
    for (size_t i = 0; i < totals_.size(); ++i) {
      const auto [sum, error] = totals_[i];
      const Reg part = parts_of(i);
      const Reg next = k_.add(sum, part);
      const Reg taken = k_.apply(Sub, next, sum);
      k_.assign(error,
                k_.add(error, k_.add(k_.apply(Sub, sum, k_.apply(Sub, next, taken)), k_.apply(Sub, part, taken))));
      k_.assign(sum, next);
    }
    for (size_t i = 0; i < parts_.size() && !totals_.empty(); ++i) k_.assign(parts_[i], identity_);
  }

  Reg result(size_t row, bool across_lanes) {
    Reg value = parts_of(row);
    if (!totals_.empty()) {
      // After an infinity the error is NaN, and means nothing.
      const auto [sum, error] = totals_[row];
      value = k_.apply(ScalarOp::Select, k_.apply(ScalarOp::Equal, error, error), k_.add(sum, error), sum);
    }
    return as_stated(across_lanes ? k_.across_lanes(op_, value) : value);
  }

  Reg as_stated(Reg value) { return from_lanes(k_, value, statement_.value->type); }

 private:
  struct Total {
    Reg sum, error;
  };

  // The results take the parts by turns.
  Reg parts_of(size_t result) {
    std::vector<Reg> level = parts_;
    for (size_t width = level.size() / 2; width >= results_; width /= 2) {
      for (size_t i = 0; i < width; ++i) level[i] = k_.apply(op_, level[i], level[i + width]);
    }
    return level[result];
  }

  KernelBuilder& k_;
  const Statement& statement_;
  Expr value_;
  ScalarOp op_;
  Reg identity_;
  size_t results_;
  std::vector<Reg> parts_;
  std::vector<Total> totals_;
};

void put(const Nest& nest, const Statement& statement, LaneGroup& group, Reg value) {
  if (nest.row_values.contains(statement.destination->id)) group.set_row_value(statement.destination->id, value);
  if (statement.is_stored) group.store(statement.destination, value);
}

void run_statements(KernelBuilder& k, const Nest& nest, const Loop& loop, std::vector<Accumulator>& accumulators,
                    Groups& groups, bool has_lanes, bool is_woven) {
  k.side_by_side(is_woven ? groups.size() : 0, [&](size_t i) {
    for (const Statement& s : loop.statements) groups[i].vector(s.value);
  });
  for (size_t i = 0; i < groups.size(); ++i) {
    LaneGroup& group = groups[i];
    std::vector<std::pair<const Statement*, Reg>> stores;
    for (const Statement& s : loop.statements) {
      if (s.kind != Statement::Kind::Store) continue;
      const bool replaces = s.combine == Combine::Replace;
      stores.emplace_back(
          &s, group.vector(replaces ? s.value : apply(op_of(s.combine, s.value->type), s.destination, s.value)));
    }
    for (Accumulator& accumulator : accumulators) {
      const Reg so_far = accumulator.add(i, group.vector(accumulator.value()), has_lanes ? group.mask() : kNoReg);
      const Statement& s = accumulator.statement();
      if (s.kind == Statement::Kind::Scan) stores.emplace_back(&s, accumulator.as_stated(so_far));
    }
    for (const auto& [statement, value] : stores) put(nest, *statement, group, value);
  }
}

}  // namespace

int cost_of(const Loop& loop) {
  int cost = 0;
  for_each_node(loop.roots(), [&](const Expr& x) { cost += x->vars ? cost_of(x->op) : 0; });
  return std::max(cost, 1);
}

Expr carried_value(const Statement& statement) {
  const bool is_scan = statement.kind == Statement::Kind::Scan;
  return in_lanes(is_scan ? cast(statement.value, carried_type(statement.combine, statement.destination->storage))
                          : statement.value);
}

Expr in_lanes(const Expr& x) { return x->type == DType::Bool ? cast(x, DType::Int32) : x; }

Reg from_lanes(KernelBuilder& k, Reg value, DType type) {
  return type == DType::Bool ? k.apply(ScalarOp::NotEqual, value, k.constant(Type::I32, 0))
                             : k.convert(vector_type(type), value);
}

void LoopWriter::step_through(int var, Reg begin, Reg end, const Groups& groups, const Body& body) {
  k_.loop(begin, end, 1, [&](Reg index) {
    Groups inner;
    for (const LaneGroup& group : groups) inner.push_back(group.at(var, index));
    body(inner);
  });
}

void LoopWriter::step_abreast(int var, Range range, const Groups& groups, const Body& body) {
  if (abreast_ == 1) return step_through(var, range.begin, range.end, groups, body);
  const auto steps_in = [&](Reg count) { return k_.floor_divide(count, k_.scalar(abreast_)); };
  k_.loop(steps_in(range.begin), steps_in(range.end), 1, [&](Reg step) {
    const Reg index = k_.times(step, abreast_);
    Groups inner;
    for (int further = 0; further < abreast_; ++further) {
      for (const LaneGroup& group : groups) inner.push_back(group.at(var, index, further));
    }
    body(inner);
  });
  step_through(var, k_.times(steps_in(range.end), abreast_), range.end, groups, body);
}

void LoopWriter::one_at_a_time(std::span<const Axis> axes, Groups& groups, const Body& body) {
  if (axes.empty()) return body(groups);
  step_through(axes.front().id, k_.scalar(0), groups.front().scalar(axes.front().extent), groups,
               [&](Groups& inner) { one_at_a_time(axes.subspan(1), inner, body); });
}

void LoopWriter::by_vectors(int var, Reg begin, Reg end, int unroll, bool whole_steps, const LaneGroup& outer,
                            const Body& body) {
  const int64_t step = int64_t{k_.lanes()} * unroll;
  const Reg tail = whole_steps ? end : k_.apply(ScalarOp::And, end, k_.scalar(-step));
  in_steps(var, {begin, tail}, end, unroll, k_.constant_value(end).value_or(1) % k_.lanes() == 0, outer, body);
}

void LoopWriter::from_anywhere(int var, Range range, int unroll, const LaneGroup& outer, const Body& body) {
  const Reg count = k_.subtract(range.end, range.begin);
  const Reg tail = k_.add(range.begin, k_.apply(ScalarOp::And, count, k_.scalar(-int64_t{k_.lanes()} * unroll)));
  in_steps(var, {range.begin, tail}, range.end, unroll, k_.constant_value(count).value_or(1) % k_.lanes() == 0, outer,
           body);
}

void LoopWriter::in_steps(int var, Range steps, Reg end, int unroll, bool whole_vectors, const LaneGroup& outer,
                          const Body& body) {
  k_.loop(steps.begin, steps.end, int64_t{k_.lanes()} * unroll, [&](Reg index) {
    Groups groups;
    for (int number = 0; number < unroll; ++number) groups.push_back(outer.along(var, index, number, kNoReg));
    body(groups);
  });
  k_.loop(steps.end, end, k_.lanes(), [&](Reg index) {
    Groups groups = {
        outer.along(var, index, 0, whole_vectors ? kNoReg : k_.lanes_below(k_.apply(ScalarOp::Sub, end, index)))};
    body(groups);
  });
}

void LoopWriter::run_loop(const Nest& nest, const Loop& loop, int unroll, bool lanes_are_rows, Groups& rows,
                          std::optional<Range> part) {
  if (lanes_are_rows && stores_by_turns(nest, loop, nest.outer.back())) {
    for (const LaneGroup& row : rows) store_by_turns(k_, nest, loop, row);
    return;
  }
  const bool has_lanes = unroll > 0;
  const int64_t step = has_lanes ? int64_t{k_.lanes()} * unroll : 1;
  const bool is_long = trips_of(loop.axes) > policy::kLongestPlainSum * step ||
                       std::ranges::any_of(loop.axes, [](const Axis& axis) { return !axis.extent.is_constant(); });
  std::vector<Accumulator> accumulators;
  bool compensates = false;
  for (const Statement& s : loop.statements) {
    if (s.kind == Statement::Kind::Store) continue;
    const bool compensated =
        is_long && s.kind == Statement::Kind::Reduce && s.combine == Combine::Sum && is_float(s.value->type);
    accumulators.emplace_back(k_, s, rows.front(), has_lanes ? unroll : rows.size() * abreast_, rows.size(),
                              compensated);
    compensates = compensates || compensated;
  }
  const bool is_woven = !nest.ordered && cost_of(loop) * abreast_ > policy::kLeastWovenCost;
  const Body body = [&](Groups& groups) { run_statements(k_, nest, loop, accumulators, groups, has_lanes, is_woven); };
  if (loop.axes.empty()) {
    body(rows);
  } else {
    one_at_a_time(std::span(loop.axes).first(loop.axes.size() - 1), rows, [&](Groups& groups) {
      const Axis& last = loop.axes.back();
      const Range all = part.value_or(Range{k_.scalar(0), groups.front().scalar(last.extent)});
      const auto run_range = [&](Reg begin, Reg end) {
        if (!has_lanes) return step_abreast(last.id, {begin, end}, groups, body);
        by_vectors(last.id, begin, end, unroll, exact_quotient(last.extent, step).has_value(), groups.front(), body);
      };
      if (!compensates) return run_range(all.begin, all.end);
      const int64_t stretch = policy::kLongestPlainSum / 4 * step;
      k_.loop(all.begin, all.end, stretch, [&](Reg begin) {
        run_range(begin, k_.apply(ScalarOp::Min, k_.add(begin, k_.scalar(stretch)), all.end));
        for (Accumulator& accumulator : accumulators) accumulator.flush();
      });
    });
  }
  for (Accumulator& accumulator : accumulators) {
    const Statement& statement = accumulator.statement();
    for (size_t i = 0; i < rows.size() && statement.kind == Statement::Kind::Reduce; ++i) {
      const Reg result = rows[i].narrow(accumulator.result(i, has_lanes), statement.destination->storage);
      if (!lanes_are_rows) k_.declare_uniform(result);
      put(nest, statement, rows[i], result);
    }
  }
}

}  // namespace tiercel
