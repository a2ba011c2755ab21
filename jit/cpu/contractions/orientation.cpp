#include "jit/cpu/contractions/orientation.h"

#include <cmath>

#include "jit/loops/matching.h"

namespace tiercel {
namespace {

// In cycles for each of the batch, roughly.
double cost_of(const Contraction& c, const Orientation& way, int lanes) {
  const Expr& x = way.broadcast;
  if (x->op != ScalarOp::Load || !x->operands.empty()) return HUGE_VAL;
  if (is_paired(c) ? !steps_by(x, c.taps.extent.is(1) ? c.depth : c.taps, 1) : x->storage != c.type) return HUGE_VAL;
  for (const Axis* axis : {&way.rows, c.taps.extent.is(1) ? &c.depth : &c.taps}) {
    const std::optional<Sym> step = coefficient_of(x->coords.front(), axis->id);
    if (!step || step->vars() != 0) return HUGE_VAL;
  }
  const double rows = typical(way.rows), depth = typical(c.depth), width = typical(way.lanes);
  const bool strays = !steps_by(x, c.depth, 1) && rows * depth > policy::kLeastPrefetchedFloats;
  // A shallow operand's tiles are soon copied, and then stray no more.
  const bool is_copied = packs_rows(c, way) && depth <= policy::kDeepestCopiedRows;
  const double per_broadcast = is_copied ? policy::kCopyCycles * std::ceil(width / policy::kMostLanes) : 0;
  const double per_product = strays && !is_copied ? policy::kStrayFmaCycles : policy::kFmaCycles;
  return rows * depth * (std::ceil(width / lanes) * per_product + per_broadcast) +
         width * depth * packing_cycles(c, way) +
         rows * width * (is_transposed(c, way) ? policy::kTransposedResultCycles : 0);
}

}  // namespace

double typical(const Axis& axis) {
  return static_cast<double>(axis.extent.is_constant() ? axis.extent.hint() : policy::kTypicalExtent);
}

bool is_large_on_both_sides(const Orientation& way) {
  return std::min(typical(way.rows), typical(way.lanes)) > policy::kLargeSide;
}

double packing_cycles(const Contraction& c, const Orientation& way) {
  const Expr source = principal_load(way.packed);
  return steps_by(source, way.lanes, 1) ? policy::kCopyCycles
         : steps_by(source, c.depth, 1) ? policy::kTransposingCopyCycles
                                        : policy::kGatherCycles;
}

Sym depth_step(const Contraction& c, const Orientation& way) {
  return coefficient_of(way.broadcast->coords.front(), c.taps.extent.is(1) ? c.depth.id : c.taps.id).value();
}

bool is_paired(const Contraction& c) {
  // The right one is a constant if it lies wholly in the padding.
  return c.left->storage == DType::BFloat16 && (c.right->op != ScalarOp::Load || c.right->storage == DType::BFloat16);
}

bool is_transposed(const Contraction& c, const Orientation& way) {
  return !steps_by(c.destination, way.lanes, 1) && steps_by(c.destination, way.rows, 1);
}

bool packs_rows(const Contraction& c, const Orientation& way) {
  return c.taps.extent.is(1) && !steps_by(way.broadcast, c.depth, 1) && steps_by(way.broadcast, way.rows, 1) &&
         typical(way.rows) * typical(c.depth) > policy::kLeastPrefetchedFloats;
}

Orientation orient(const Contraction& c, int lanes) {
  const Orientation columns_in_lanes{c.row, c.column, c.left, c.right};
  const Orientation rows_in_lanes{c.column, c.row, c.right, c.left};
  const double straight = cost_of(c, columns_in_lanes, lanes);
  const double turned = c.taps.extent.is(1) ? cost_of(c, rows_in_lanes, lanes) : HUGE_VAL;
  if (std::isinf(straight) && std::isinf(turned)) bug("neither operand of a product can be broadcast");
  return turned < straight ? rows_in_lanes : columns_in_lanes;
}

}  // namespace tiercel
