#include "ir/scalar/rewrite.h"

#include <algorithm>
#include <memory_resource>
#include <unordered_set>

#include "ir/support/error.h"

namespace tiercel {
namespace {

class Walker {
 public:
  Walker(const std::function<void(const Expr&)>& visit, bool loads_only) : visit_(visit), loads_only_(loads_only) {}

  void walk(const Expr& x) {
    if ((loads_only_ && !(x->vars & kReadsData)) || !seen_.insert(x->fingerprint).second) return;
    for (const Expr& operand : x->operands) walk(operand);
    for (const Sym& coord : x->coords) walk(coord);
    if (!loads_only_ || x->op == ScalarOp::Load) visit_(x);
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
  bool loads_only_;
  std::pmr::monotonic_buffer_resource memory_;
  std::pmr::unordered_set<Fingerprint, Fingerprint::Hash> seen_{&memory_};
};

}  // namespace

bool Rewriter::may_change(VarSet varies) const {
  return symbols || (loads && (varies & kReadsData)) ||
         std::ranges::any_of(vars, [&](const auto& entry) { return (varies & var_bit(entry.first)) != 0; });
}

Expr Rewriter::operator()(const Expr& x) {
  if (!x || is_constant(x) || !may_change(x->vars)) return x;
  if (const auto found = done_.find(x->fingerprint); found != done_.end()) return found->second;
  Expr result = rebuild(x);
  done_.emplace(x->fingerprint, result);
  return result;
}

Sym Rewriter::operator()(const Sym& x) {
  const VarSet varies = x.vars();
  if (varies == 0) return symbols ? x.evaluate(*symbols) : x;
  if (!may_change(varies)) return x;
  return map_atoms(x, [&](const AtomPtr& atom) {
    if (atom->vars == 0 || atom->kind == Atom::Kind::Var) return rebuild(atom);
    if (!may_change(atom->vars)) return Sym(atom);
    if (const auto found = atoms_done_.find(atom->fingerprint); found != atoms_done_.end()) return found->second;
    return atoms_done_.emplace(atom->fingerprint, rebuild(atom)).first->second;
  });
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
  if (x->op == ScalarOp::Select) {
    if (const Expr condition = rewrite(x->operands[0]); is_constant(condition))
      return rewrite(x->operands[condition->bits ? 1 : 2]);
  }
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

Rewriter at_index(const Index& index) {
  Rewriter substitute;
  for (int dim = 0; dim < std::ssize(index); ++dim) substitute.vars[dim] = index[dim];
  return substitute;
}

void for_each_node(std::span<const Expr> roots, const std::function<void(const Expr&)>& visit) {
  Walker walker(visit, false);
  for (const Expr& root : roots) walker.walk(root);
}

void for_each_load(std::span<const Expr> roots, const std::function<void(const Expr&)>& visit) {
  Walker walker(visit, true);
  for (const Expr& root : roots) walker.walk(root);
}

int cost_of(const Expr& x) {
  int total = 0;
  for_each_node({&x, 1}, [&](const Expr& node) { total += node->vars ? cost_of(node->op) : 0; });
  return total;
}

}  // namespace tiercel
