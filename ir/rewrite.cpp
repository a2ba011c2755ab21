#include "ir/rewrite.h"

#include <unordered_set>

#include "ir/error.h"

namespace tiercel {
namespace {

class Walker {
 public:
  explicit Walker(const std::function<void(const Expr&)>& visit) : visit_(visit) {}

  void walk(const Expr& x) {
    if (!seen_.insert(x->fingerprint).second) return;
    for (const Expr& operand : x->operands) walk(operand);
    for (const Sym& coord : x->coords) walk(coord);
    visit_(x);
  }

 private:
  void walk(const Sym& x) {
    for (const Term& term : x.terms()) {
      for (const AtomPtr& atom : term.factors) {
        if (!(atom->vars & kReadsData)) continue;
        if (atom->data) walk(Expr(atom->data));
        walk(atom->a);
        walk(atom->b);
      }
    }
  }

  const std::function<void(const Expr&)>& visit_;
  std::unordered_set<Fingerprint, Fingerprint::Hash> seen_;
};

}  // namespace

Expr Rewriter::operator()(const Expr& x) {
  if (!x || is_constant(x) || (x->vars == 0 && !symbols)) return x;
  if (const auto found = done_.find(x->fingerprint); found != done_.end()) return found->second;
  Expr result = rebuild(x);
  done_.emplace(x->fingerprint, result);
  return result;
}

Sym Rewriter::operator()(const Sym& x) {
  const VarSet varies = x.vars();
  if (varies == 0) return symbols ? x.evaluate(*symbols) : x;
  if (vars.empty() && !symbols && !(varies & kReadsData)) return x;
  return map_atoms(x, [&](const AtomPtr& atom) { return rebuild(atom); });
}

Index Rewriter::operator()(const Index& coords) {
  Index result;
  result.reserve(coords.size());
  for (const Sym& coord : coords) result.push_back((*this)(coord));
  return result;
}

Sym Rewriter::rebuild(const AtomPtr& atom) {
  Rewriter& rewrite = *this;
  if (atom->vars == 0) return symbols ? Sym(atom->evaluate(&*symbols)) : Sym(atom);
  switch (atom->kind) {
    case Atom::Kind::Var:
      if (const auto found = vars.find(atom->id); found != vars.end()) return found->second;
      return symbols ? Sym::var(atom->id, rewrite(atom->a)) : Sym(atom);
    case Atom::Kind::Div: return rewrite(atom->a) / rewrite(atom->b);
    case Atom::Kind::Min: return min(rewrite(atom->a), rewrite(atom->b));
    case Atom::Kind::Max: return max(rewrite(atom->a), rewrite(atom->b));
    case Atom::Kind::Data: return as_index(rewrite(Expr(atom->data)), rewrite(atom->a));
    default: bug("a symbol varies inside a loop");
  }
}

Expr Rewriter::rebuild(const Expr& x) {
  Rewriter& rewrite = *this;
  std::vector<Expr> operands;
  bool changed = false;
  for (const Expr& operand : x->operands) {
    operands.push_back(rewrite(operand));
    changed = changed || !same(operands.back(), operand);
  }
  Index coords = rewrite(x->coords);
  changed = changed || !same(coords, x->coords);
  const Expr mask = x->op == ScalarOp::Load && !operands.empty() ? operands.front() : Expr();
  if (x->op == ScalarOp::Load && loads) {
    if (Expr replacement = loads(*x, coords, mask)) return replacement;
  }
  if (x->op == ScalarOp::Param && symbols) return from_bits(x->type, evaluate(x, *symbols));
  if (!changed) return x;
  switch (x->op) {
    case ScalarOp::Position: return position(coords.front());
    case ScalarOp::NonNegative: return nonnegative(coords.front());
    case ScalarOp::Load: return load(x->id, x->storage, std::move(coords), mask);
    case ScalarOp::Cast: return cast(operands.front(), x->type);
    case ScalarOp::Narrow: return cast(operands.front(), x->storage);
    default: return apply(x->op, std::move(operands));
  }
}

void for_each_node(std::span<const Expr> roots, const std::function<void(const Expr&)>& visit) {
  Walker walker(visit);
  for (const Expr& root : roots) walker.walk(root);
}

void for_each_load(std::span<const Expr> roots, const std::function<void(const Expr&)>& visit) {
  for_each_node(roots, [&](const Expr& x) {
    if (x->op == ScalarOp::Load) visit(x);
  });
}

int cost_of(const Expr& x) {
  int total = 0;
  for_each_node({&x, 1}, [&](const Expr& node) { total += node->vars ? cost_of(node->op) : 0; });
  return total;
}

}  // namespace tiercel
