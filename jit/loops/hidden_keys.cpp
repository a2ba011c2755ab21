#include "jit/loops/hidden_keys.h"

#include <algorithm>
#include <cmath>

#include "ir/scalar/rewrite.h"

namespace tiercel {
namespace {

using enum ScalarOp;

bool reads(const Expr& x, int node) {
  bool found = false;
  for_each_load({&x, 1}, [&](const Expr& load) { found = found || load->id == node; });
  return found;
}

// Whether it lies between its values at the node's two extremes.
bool is_monotonic(const Expr& x, int node) {
  if (x->op == Load) return x->id == node;
  const auto varies = [&](const Expr& operand) { return reads(operand, node); };
  const auto found = std::ranges::find_if(x->operands, varies);
  if (std::ranges::count_if(x->operands, varies) != 1 || !is_monotonic(*found, node)) return false;
  const bool is_first = found == x->operands.begin();
  return x->op == Add || x->op == Sub || x->op == Mul || x->op == Narrow || (x->op == Div && is_first) ||
         (x->op == Select && !is_first);
}

// Follows the zero that a score of -inf becomes. A row whose other values make that a NaN is all NaN anyway.
class Zeros {
 public:
  Zeros(int scores, int peak, int key) : scores_(scores), peak_(peak), key_(key) {}

  bool add(const Nest& nest, const Statement& s) {
    if (!is_zero(s.value)) return false;
    if (s.kind == Statement::Kind::Reduce) return s.combine == Combine::Sum;
    buffers_.insert(s.destination->id);
    return s.kind == Statement::Kind::Store && nest.row_buffers.contains(s.destination->id);
  }

  bool holds(int buffer) const { return buffers_.contains(buffer); }

 private:
  bool is_own(const Expr& x, int node) const {
    return x->op == Load && x->id == node && x->coords.front().as_var() == key_;
  }

  bool is_zero(const Expr& x) const {
    const auto& parts = x->operands;
    const auto is_of_row = [&](const Expr& part) { return (part->vars & var_bit(key_)) == 0; };
    switch (x->op) {
      case Constant: return value_of(x) == 0;
      case Load: return holds(x->id) && is_own(x, x->id);
      case Narrow: return is_zero(parts[0]);
      case Mul: return (is_zero(parts[0]) && is_of_row(parts[1])) || (is_zero(parts[1]) && is_of_row(parts[0]));
      case Select: return is_zero(parts[1]) && is_zero(parts[2]) && is_of_row(parts[0]);
      case Exp: {
        const auto& terms = parts[0]->operands;
        return parts[0]->op == Sub && is_own(terms[0], scores_) && terms[1]->op == Load && terms[1]->id == peak_;
      }
      default: return false;
    }
  }

  int scores_, peak_, key_;
  std::set<int> buffers_;
};

}  // namespace

Expr hiding_condition(const Nest& softmax, int products, int weights) {
  const Loop& first = softmax.loops.front();
  const auto peak = std::ranges::find(first.statements, Combine::Max, &Statement::combine);
  if (first.axes.size() != 1 || first.statements.size() != 2 || peak == first.statements.end()) return {};
  const Statement& score = first.statements[peak == first.statements.begin() ? 1 : 0];
  if (score.kind != Statement::Kind::Store || !softmax.row_buffers.contains(score.destination->id) ||
      !same(score.value, peak->value) || !is_monotonic(score.value, products))
    return {};
  Zeros zeros(score.destination->id, peak->destination->id, first.axes.front().id);
  for (const Loop& loop : std::span(softmax.loops).subspan(1)) {
    const auto reads_a_row = [&](const Statement& s) {
      return std::ranges::any_of(softmax.row_buffers, [&](const auto& buffer) { return reads(s.value, buffer.first); });
    };
    if (loop.axes.empty() && std::ranges::none_of(loop.statements, reads_a_row)) continue;
    if (loop.axes.size() != 1 || loop.axes.front().id != first.axes.front().id ||
        !same(loop.axes.front().extent, first.axes.front().extent) ||
        !std::ranges::all_of(loop.statements, [&](const Statement& s) { return zeros.add(softmax, s); }))
      return {};
  }
  const auto is_hidden_at = [&](double product) {
    Rewriter fixed;
    fixed.loads = [&](const ExprNode& old, const Index&, const Expr&) {
      return old.id == products ? constant(old.type, product) : Expr();
    };
    return eq(fixed(score.value), -HUGE_VAL);
  };
  const Expr condition = is_hidden_at(kLargestHiddenProduct) & is_hidden_at(-kLargestHiddenProduct);
  return zeros.holds(weights) && (condition->vars & var_bit(first.axes.front().id)) ? condition : Expr();
}

}  // namespace tiercel
