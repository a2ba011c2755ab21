// A choice whose arm is costly computes that arm only if some lane takes it.
#include <unordered_set>

#include "jit/cpu/lanes/lane_group.h"
#include "jit/policy.h"

namespace tiercel {
namespace {

using Seen = std::unordered_set<Fingerprint, Fingerprint::Hash>;

// Goes on into a node's operands if `enters` says so. Each node is met once.
void walk(const Expr& x, Seen& seen, const std::function<bool(const Expr&)>& enters) {
  if (!seen.insert(x->fingerprint).second || !enters(x)) return;
  for (const Expr& operand : x->operands) walk(operand, seen, enters);
}

}  // namespace

Reg LaneGroup::lower_arm(const Expr& choice, bool is_first) {
  const Expr &condition = choice->operands[0], &arm = choice->operands[is_first ? 1 : 2];
  const auto is_own = [&](const Expr& x) {
    return (x->vars & var_bit(along_)) && x->op != ScalarOp::Load && !lowered_.contains(x->fingerprint);
  };
  if (along_ < 0 || k_->is_weaving() || !is_own(arm) || k_->type(lower(condition)) != Type::Mask) return lower(arm);
  Seen in_other, in_arm;
  walk(choice->operands[is_first ? 2 : 1], in_other, is_own);
  // What is needed anyway, or can be hoisted, is made outside the branch.
  std::vector<Expr> shared;
  int cost = 0;
  walk(arm, in_arm, [&](const Expr& x) {
    const bool stays = is_own(x) && !in_other.contains(x->fingerprint);
    if (stays) cost += cost_of(x->op);
    if (!stays && !is_constant(x)) shared.push_back(x);
    return stays;
  });
  if (cost < policy::kLeastSkippedCost) return lower(arm);
  for (const Expr& x : shared) lower(x);
  const Reg value = k_->variable(k_->constant(vector_type(arm->type), 0));
  k_->when(k_->pure({Code::AnyLane, Type::Scalar, lower(is_first ? condition : ~condition)}),
           [&] { k_->assign(value, LaneGroup(*this).vector(arm)); });
  return value;
}

}  // namespace tiercel
