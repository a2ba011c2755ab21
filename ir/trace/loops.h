// Turning a node's logical coordinates into loops over memory. The interpreter and the JIT both start here.
#pragma once

#include "ir/scalar/rewrite.h"
#include "ir/trace/trace.h"

namespace tiercel {

struct Axis {
  int id;
  Sym extent;  // may vary with an axis outside this one
};

// Axes `begin` to `end` of a node's extents, without those of extent 1.
std::vector<Axis> axes_of(const Sizes& extents, size_t begin, size_t end);
Sym var_of(const Axis& axis);
// The iterations in the recorded call, at most.
int64_t trips_of(const Axis& axis);
int64_t trips_of(std::span<const Axis> axes);
// The iterations in any call, at most, of the axes among `vars`.
Sym iterations(std::span<const Axis> axes, VarSet vars = ~VarSet{0});

// Where a node puts each result, as a load of that place.
Expr destination_of(const Trace& trace, int id);

// What a Scan runs in on a CPU. As in eager, sums and products of float32 are carried in float64.
DType carried_type(Combine combine, DType dtype);

// Gives each load one coordinate: the element's offset in its node's memory.
Rewriter addressing(const Trace& trace);

// A routine's operand, in the memory of a node.
struct StridedWindow {
  int node;
  DType dtype;
  Sizes sizes, strides;
  Sym offset;
};

// A routine's operands, and then its result.
std::vector<StridedWindow> strided_windows(const Trace& trace, int id);

// These three take expressions whose loads are addressed, and rewrite them along with the axes.

// Puts the axes with the shortest steps through memory innermost.
void order_axes(std::vector<Axis>& axes, std::span<const Expr> roots);
// Splits an axis in two where that removes a division of it. New axes take ids from `next_id`.
void split_divided_axes(std::vector<Axis>& axes, std::vector<Expr>& roots, int& next_id);
// Merges neighbours that every index treats as one.
void merge_axes(std::vector<Axis>& axes, std::vector<Expr>& roots);

}  // namespace tiercel
