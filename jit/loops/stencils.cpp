// `u[1:-1] = f(u)` computes all of its results, and then copies them back. Here a block of rows is copied back at once,
// from the cache, apart from the rows at its edges, which its neighbours have yet to read.
#include <algorithm>

#include "ir/scalar/bounds.h"
#include "jit/loops/matching.h"
#include "jit/policy.h"

namespace tiercel {
namespace {

const Statement* only_store(const Nest& nest) {
  const bool is_one = nest.is_elementwise() && nest.loops.size() == 1 && nest.loops.front().statements.size() == 1;
  return is_one && !nest.outer.empty() ? &nest.loops.front().statements.front() : nullptr;
}

// How many rows away the furthest reader of a row's places is.
std::optional<int64_t> reach_of(const Trace& trace, const Nest& compute, const Statement& copy) {
  const Axis& rows = compute.outer.front();
  const Sym& place = copy.destination->coords.front();
  const std::optional<Sym> pitch = coefficient_of(place, rows.id);
  if (!pitch || !pitch->is_constant() || pitch->hint() <= 0 || (place.vars() & kReadsData)) return std::nullopt;
  const Interval within = interval_of(place - *pitch * var_of(rows));
  if (within.high - within.low >= static_cast<double>(pitch->hint())) return std::nullopt;
  std::optional<int64_t> reach = 0;
  for_each_load(compute.roots(), [&](const Expr& load) {
    if (!reach || trace.home_of(load->id) != trace.home_of(copy.destination->id)) return;
    const Sym distance = load->coords.front() - place;
    const int64_t furthest = std::abs(distance.constant_term()) + static_cast<int64_t>(within.high - within.low);
    reach = distance.is_constant() ? std::optional(std::max(*reach, furthest / pitch->hint())) : std::nullopt;
  });
  return reach;
}

// A nest's statement for the rows `row`, which the axes `leading` count through.
Loop over_rows(const Nest& nest, std::vector<Axis> leading, const Sym& row) {
  Rewriter rename;
  rename.vars[nest.outer.front().id] = row;
  for (const Axis& axis : std::span(nest.outer).subspan(1)) {
    leading.push_back({leading.back().id + 1, axis.extent});
    rename.vars[axis.id] = var_of(leading.back());
  }
  const Statement& store = nest.loops.front().statements.front();
  return {std::move(leading), {{store.kind, rename(store.destination), rename(store.value)}}};
}

void interleave(const Trace& trace, Nest& compute, Nest& copy) {
  const Statement *result = only_store(compute), *back = only_store(copy);
  const auto is_same_axis = [](const Axis& a, const Axis& b) {
    return a.id == b.id && a.extent.is_constant() && same(a.extent, b.extent);
  };
  if (!result || !back || !same(back->value, result->destination) ||
      trace.nodes[back->destination->id].kind != TraceNode::Kind::Scatter ||
      trace.nodes[result->destination->id].kind != TraceNode::Kind::Map ||
      !std::ranges::equal(compute.outer, copy.outer, is_same_axis))
    return;
  const std::optional<int64_t> reach = reach_of(trace, compute, *back);
  const int64_t rows = compute.outer.front().extent.hint();
  int64_t height = policy::kStencilBytes / (trace.nodes[result->destination->id].bytes().hint() / rows);
  if (!reach || *reach == 0 || height < policy::kRowsPerStencilEdge * *reach ||
      rows < policy::kLeastStencilBlocks * height)
    return;
  // The last block needs both of its edges too.
  while (rows % height != 0 && rows % height <= 2 * *reach) ++height;
  const Axis block{0, ceil_div(rows, height)};
  const Sym top = var_of(block) * height, own = min(height, rows - top);
  const Axis all{1, own}, inner{1, own - 2 * *reach}, side{1, 2}, edge{2, *reach};
  compute = {
      .outer = {block},
      .loops = {over_rows(compute, {all}, top + var_of(all)), over_rows(copy, {inner}, top + *reach + var_of(inner))},
      .members = compute.members};
  copy = {.outer = {block},
          .loops = {over_rows(copy, {side, edge}, top + var_of(side) * (own - *reach) + var_of(edge))},
          .members = copy.members};
}

}  // namespace

void write_stencils_in_place(const Trace& trace, std::vector<Step>& steps) {
  for (size_t place = 1; place < steps.size() && !trace.inputs_overlap; ++place) {
    Nest *compute = std::get_if<Nest>(&steps[place - 1]), *copy = std::get_if<Nest>(&steps[place]);
    if (compute && copy) interleave(trace, *compute, *copy);
  }
}

}  // namespace tiercel
