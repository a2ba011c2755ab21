// Finds the tensors that are small integers in disguise, as quantised weights are once they have been made floats.
#include <algorithm>

#include "ir/builder/builder.h"
#include "ir/scalar/bounds.h"
#include "ir/scalar/rewrite.h"

namespace tiercel {
namespace {

constexpr int kCostliestDecoding = 24, kMostSteps = 10;
constexpr int64_t kMostCodesInAWord = 8;

}  // namespace

Expr Builder::decoding_of(const TensorRef& tensor, const Index& index, int64_t count) const {
  bool fits = true;
  int expansions = 0;
  Rewriter expand;
  expand.loads = [&](const ExprNode& old, const Index& coords, const Expr& mask) {
    const TraceNode& node = trace_.nodes[old.id];
    if (node.kind != TraceNode::Kind::Map || node.numel().hint() < count) return Expr();
    fits = fits && !mask && ++expansions <= kMostSteps;
    return fits ? expand(at_index(coords)(node.body)) : Expr();
  };
  const Expr value = expand(load(tensor, index));
  bool has_codes = false;
  for_each_node({&value, 1}, [&](const Expr& x) {
    const bool is_small_index = x->op == ScalarOp::Position && fits_int32(x->coords.front());
    fits = fits && (size_of(x->type) <= 4 || x->vars == 0 || is_small_index) &&
           std::ranges::none_of(x->coords, [](const Sym& coord) { return (coord.vars() & kReadsData) != 0; });
    if (!fits || x->op != ScalarOp::Load) return;
    const TraceNode& source = trace_.nodes[x->id];
    const int64_t elements = source.numel().hint();
    // A later version may have taken an earlier one's memory.
    fits = x->operands.empty() && (is_integer(x->storage) || elements < count) &&
           std::ranges::count(storages_, x->id, &Storage::version) > 0;
    has_codes = has_codes || (is_integer(x->storage) && elements * kMostCodesInAWord >= count &&
                              (size_of(x->storage) == 1 || elements < count));
  });
  return fits && has_codes && expansions > 0 && cost_of(value) <= kCostliestDecoding ? value : Expr();
}

}  // namespace tiercel
