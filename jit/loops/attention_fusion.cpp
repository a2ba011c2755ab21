// Finds a product, a nest over its rows and a second product, however the program spelled them.
#include <algorithm>
#include <utility>

#include "ir/ops/shapes.h"
#include "jit/loops/matching.h"
#include "jit/passes/writes.h"
#include "jit/policy.h"

namespace tiercel {
namespace {

// Ids for the fused axes, clear of those that the three steps use.
constexpr int kItem = kMaxVars - 2, kQuery = kMaxVars - 1;

Sizes extents_of(const std::vector<Axis>& axes) {
  Sizes extents;
  for (const Axis& axis : axes) extents.push_back(axis.extent);
  return extents;
}

// Gives a step's outer axes their values from the fused ones, which count through them in row-major order.
Rewriter from_fused(const std::vector<Axis>& batch, const Axis& row, const Axis& item, const Axis& query) {
  Rewriter rename;
  const Index coords = unflatten(var_of(item), extents_of(batch));
  for (size_t i = 0; i < batch.size(); ++i) rename.vars[batch[i].id] = coords[i];
  rename.vars[row.id] = var_of(query);
  return rename;
}

Contraction renamed(Contraction c, const Axis& item, const Axis& query) {
  Rewriter rename = from_fused(c.batch, c.row, item, query);
  for (Expr* x : {&c.left, &c.right, &c.destination, &c.epilogue}) *x = rename(*x);
  c.batch = {item};
  c.row = query;
  return c;
}

// The first product's epilogue joins the nest's first loop over the keys.
void move_epilogue_into_nest(Attention& attention) {
  Contraction& scores = attention.scores;
  const auto loop =
      std::ranges::find(attention.softmax.loops, size_t{1}, [](const Loop& each) { return each.axes.size(); });
  Rewriter from_row;
  from_row.vars[scores.column.id] = var_of(loop->axes.front());
  const Expr place = from_row(scores.destination);
  from_row.loads = [&](const ExprNode& old, const Index&, const Expr&) {
    return old.id == scores.node ? place : Expr();
  };
  const Expr value = from_row(std::exchange(scores.epilogue, load(scores.node, scores.type, {0})));
  Rewriter forward;
  forward.loads = [&](const ExprNode& old, const Index&, const Expr&) { return old.id == place->id ? value : Expr(); };
  for (Statement& statement : loop->statements) statement.value = forward(statement.value);
  loop->statements.push_back({Statement::Kind::Store, place, value});
}

std::optional<Attention> fused(const Contraction& first, Nest nest, const Contraction& second) {
  const Axis item{kItem, product(extents_of(first.batch))};
  const Axis query{kQuery, first.row.extent};
  const Sym& keys = first.column.extent;
  const auto has_rows = [&](const std::vector<Axis>& batch, const Axis& row) {
    return same(product(extents_of(batch)), item.extent) && same(row.extent, query.extent);
  };
  const auto is_plain_product = [](const Contraction& c) {
    return c.taps.extent.is(1) && c.right->op == ScalarOp::Load && c.right->storage == c.type &&
           c.right->operands.empty() && !c.has_small_indices && !c.is_depthwise &&
           coefficient_of(c.right->coords.front(), c.column.id);
  };
  const DType type = first.type;
  if (!is_float(type) || second.type != type || nest.outer.empty() || nest.ordered || is_few(query.extent) ||
      !is_plain_product(first) || !is_plain_product(second) || !same(second.depth.extent, keys) ||
      first.depth.extent.hint() > policy::kWidestFusedHead || second.column.extent.hint() > policy::kWidestFusedHead) {
    return std::nullopt;
  }
  const std::vector<Axis> nest_batch(nest.outer.begin(), nest.outer.end() - 1);
  if (!has_rows(nest_batch, nest.outer.back()) || !has_rows(second.batch, second.row)) return std::nullopt;

  Attention result{renamed(first, item, query), std::move(nest), renamed(second, item, query)};
  const int scores = first.destination->id;
  const int weights = second.left->id;
  const Sym row_start = (var_of(item) * query.extent + var_of(query)) * keys;
  bool fits = first.destination->storage == type && second.left->storage == type;
  const auto in_row = [&](const Expr& place, const Sym& key) {
    fits = fits && place->operands.empty() && same(place->coords.front(), row_start + key);
    return load(place->id, place->storage, {key});
  };
  result.scores.destination = in_row(result.scores.destination, var_of(first.column));
  result.mixture.left = in_row(result.mixture.left, var_of(second.depth));
  Rewriter rename = from_fused(nest_batch, result.softmax.outer.back(), item, query);
  for (Loop& loop : result.softmax.loops) {
    if (loop.axes.size() > 1 || (loop.axes.size() == 1 && !same(loop.axes.front().extent, keys))) return std::nullopt;
    Rewriter localize;
    localize.loads = [&](const ExprNode& old, const Index& coords, const Expr& mask) {
      if (old.id != scores && old.id != weights) return Expr();
      fits = fits && !loop.axes.empty();
      return fits ? in_row(load(old.id, old.storage, coords, mask), var_of(loop.axes.front())) : Expr();
    };
    for (Statement& statement : loop.statements) {
      statement.value = localize(rename(statement.value));
      statement.destination = localize(rename(statement.destination));
      fits = fits && statement.kind != Statement::Kind::Scan;
    }
  }
  if (fits && scores != first.node) move_epilogue_into_nest(result);
  result.softmax.outer = {item, query};
  for (const int id : {scores, weights}) result.softmax.row_buffers[id] = keys * size_of(type);
  return fits ? std::optional(std::move(result)) : std::nullopt;
}

}  // namespace

void fuse_attention(const Trace& trace, std::vector<Step>& steps) {
  const std::vector<bool> pinned = trace.pinned();
  const Writes writes(trace);
  const std::vector<std::vector<size_t>> readers = readers_of(trace, steps);
  const auto only_reader = [&](const Step& step) -> Step* {
    std::set<int> written = writes_of(trace, step);
    // A nest may also keep numbers for each row, as training does. Fusion delays them until that reader has run.
    const auto* nest = std::get_if<Nest>(&step);
    std::optional<size_t> earliest;
    std::erase_if(written, [&](int id) {
      if (!nest || !nest->row_values.contains(id)) return false;
      for (const size_t place : readers[id]) earliest = std::min(earliest.value_or(place), place);
      return true;
    });
    if (written.size() != 1 || pinned[*written.begin()] || readers[*written.begin()].size() != 1) return nullptr;
    const size_t reader = readers[*written.begin()].front();
    return earliest && *earliest <= reader ? nullptr : &steps[reader];
  };
  std::vector<bool> gone(steps.size());
  for (Step& step : steps) {
    const auto* first = std::get_if<Contraction>(&step);
    Step* middle = first ? only_reader(step) : nullptr;
    const auto* nest = std::get_if<Nest>(middle);
    Step* last = nest ? only_reader(*middle) : nullptr;
    const auto* second = std::get_if<Contraction>(last);
    if (!second || !nest->writes().contains(second->left->id)) continue;
    Contraction without_left = *second;
    without_left.left = second->right;
    if (reads_of(trace, without_left).contains(second->left->id) ||
        writes.any_between(first->node, second->destination->id))
      continue;
    if (std::optional<Attention> attention = fused(*first, *nest, *second)) {
      gone[&step - steps.data()] = gone[middle - steps.data()] = true;
      *last = *std::move(attention);
    }
  }
  std::erase_if(steps, [&](const Step& step) { return gone[&step - steps.data()]; });
}

}  // namespace tiercel
