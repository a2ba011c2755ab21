#include "jit/cpu/lanes/turns.h"

#include <algorithm>

#include "ir/scalar/rewrite.h"
#include "jit/passes/contractions.h"

namespace tiercel {
namespace {

// By statement, and then by turn.
std::vector<Expr> values_of(const Loop& loop) {
  const Axis& turn = loop.axes.front();
  std::vector<Expr> values;
  for (const Statement& statement : loop.statements) {
    for (int64_t place = 0; place < turn.extent.constant_term(); ++place) {
      Rewriter fixed;
      fixed.vars[turn.id] = place;
      values.push_back(fixed(statement.value));
    }
  }
  return values;
}

bool is_second(const ExprNode& place) { return place.coords.front().constant_term() % 2 != 0; }
Expr partner_of(const Expr& x) { return load(x->id, x->storage, {x->coords.front() + (is_second(*x) ? -1 : 1)}); }

// Whether all that varies from row to row is whole pairs of one dtype, which are loaded and stored.
bool has_only_pairs(const Nest& nest, const Loop& loop, std::span<const Expr> values) {
  const Axis& rows = nest.outer.back();
  std::vector<Expr> places;
  for_each_node(values, [&](const Expr& x) {
    if (!x->coords.empty() && (x->vars & var_bit(rows.id))) places.push_back(x);
  });
  const std::set<int> written = nest.writes();
  const DType dtype = loop.statements.front().destination->storage;
  const auto is_paired = [&](const Expr& x) {
    return steps_by(x, rows, 2) && x->storage == dtype && x->operands.empty() && !written.contains(x->id) &&
           !(x->coords.front().vars() & kReadsData) &&
           std::ranges::any_of(places, [&](const Expr& other) { return same(other, partner_of(x)); });
  };
  return (dtype == DType::Float32 || dtype == DType::Float64) && nest.loops.size() == 1 &&
         loop.axes.front().extent.is(2) && std::ranges::all_of(places, is_paired) &&
         std::ranges::all_of(loop.statements, [&](const Statement& s) { return s.destination->storage == dtype; });
}

// Takes two vectors of pairs to their firsts and their seconds, or back. The rows are then out of order, which no other
// value can tell. No lane leaves its 16 bytes, so each result is one instruction.
std::array<Reg, 2> exchanged(KernelBuilder& k, std::array<Reg, 2> both, bool goes_back) {
  const std::vector<int> widths = is_wide(k.type(both[0])) || k.lanes() == 2 ? std::vector{1}
                                  : goes_back                                ? std::vector{1, 2}
                                                                             : std::vector{2, 1};
  for (const int width : widths) {
    both = {k.shuffle({Shuffle::Kind::Low, width}, both[0], both[1]),
            k.shuffle({Shuffle::Kind::High, width}, both[0], both[1])};
  }
  return both;
}

void store_pairs(KernelBuilder& k, const Loop& loop, const Axis& rows, std::span<const Expr> values, LaneGroup group) {
  const auto access = [&](Code code, const Expr& place, int64_t vector) {
    return Instruction{.code = code,
                       .type = vector_type(place->storage),
                       .a = group.pointer(place),
                       .imm = vector * k.lanes(),
                       .element = place->storage};
  };
  int staged = 0;
  Rewriter from_pairs;
  from_pairs.loads = [&](const ExprNode& old, const Index& coords, const Expr&) {
    if (!(old.vars & var_bit(rows.id))) return Expr();
    const Expr first = load(old.id, old.storage, {coords.front() - (is_second(old) ? 1 : 0)});
    const auto parts =
        exchanged(k, {k.pure(access(Code::Load, first, 0)), k.pure(access(Code::Load, first, 1))}, false);
    group.set_row_value(--staged, parts[is_second(old) ? 1 : 0]);
    return load(staged, old.storage, {var_of(rows)});
  };
  std::vector<Reg> results;
  for (const Expr& value : values) results.push_back(group.vector(from_pairs(value)));
  for (size_t i = 0; i < loop.statements.size(); ++i) {
    for (int64_t vector = 0; const Reg pairs : exchanged(k, {results[2 * i], results[2 * i + 1]}, true)) {
      Instruction store = access(Code::Store, loop.statements[i].destination, vector++);
      store.d = pairs;
      k.here(store);
    }
  }
}

}  // namespace

bool stores_by_turns(const Nest& nest, const Loop& loop, const Axis& rows) {
  if (loop.axes.size() != 1 || !(loop.axes.front().extent.is(2) || loop.axes.front().extent.is(4))) return false;
  return std::ranges::all_of(loop.statements, [&](const Statement& s) {
    return s.kind == Statement::Kind::Store && s.combine == Combine::Replace && s.is_stored &&
           !nest.row_buffers.contains(s.destination->id) && !nest.row_values.contains(s.destination->id) &&
           steps_by(s.destination, loop.axes.front(), 1) &&
           steps_by(s.destination, rows, loop.axes.front().extent.hint());
  });
}

void store_by_turns(KernelBuilder& k, const Nest& nest, const Loop& loop, const LaneGroup& rows) {
  const std::vector<Expr> values = values_of(loop);
  LaneGroup group = rows.at(loop.axes.front().id, k.scalar(0));
  if (rows.mask() == kNoReg && has_only_pairs(nest, loop, values))
    return store_pairs(k, loop, nest.outer.back(), values, group);
  std::vector<Reg> results;
  results.reserve(values.size());
  for (const Expr& value : values) results.push_back(group.vector(value));
  const int64_t turns = loop.axes.front().extent.constant_term();
  for (auto first = results.begin(); const Statement& statement : loop.statements) {
    group.store_by_turns(statement.destination, {first, first + turns});
    first += turns;
  }
}

}  // namespace tiercel
