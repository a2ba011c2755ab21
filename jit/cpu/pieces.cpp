#include "jit/cpu/pieces.h"

#include <algorithm>

#include "ir/scalar/bounds.h"
#include "ir/scalar/rewrite.h"
#include "jit/policy.h"

namespace tiercel {
namespace {

class Edges {
 public:
  explicit Edges(const Axis& axis) : axis_(axis), edges_{0, axis.extent} {}

  const Sizes& all() const { return edges_; }

  // An edge is kept only if its place among the others is sure.
  void add_where_sign_changes(const Sym& x) {
    const std::optional<Sym> step = coefficient_of(x, axis_.id);
    if (!step || !step->is_constant() || step->is(0)) return;
    const Sym rest = x - *step * var_of(axis_);
    if (rest.vars() != 0) return;
    const Sym edge = step->hint() > 0 ? ceil_div(-rest, *step) : rest / -*step + 1;
    const auto next =
        std::ranges::find_if(edges_, [&](const Sym& known) { return !provably_nonnegative(edge - known); });
    if (next != edges_.begin() && next != edges_.end() && provably_nonnegative(*next - edge) && !same(edge, next[-1]))
      edges_.insert(next, edge);
  }

  void add_turns_of(const Sym& index) {
    for (const Term& term : index.terms()) {
      for (const AtomPtr& atom : term.factors) {
        if (atom->kind != Atom::Kind::Min && atom->kind != Atom::Kind::Max) continue;
        add_where_sign_changes(atom->a - atom->b);
        add_turns_of(atom->a);
        add_turns_of(atom->b);
      }
    }
  }

 private:
  const Axis& axis_;
  Sizes edges_;
};

}  // namespace

std::vector<Piece> pieces_of(const Nest& nest) {
  if (!nest.is_elementwise()) return {};
  const Axis& axis = nest.outer.back();
  Edges edges(axis);
  for_each_node(nest.roots(), [&](const Expr& x) {
    if (x->op == ScalarOp::NonNegative) edges.add_where_sign_changes(x->coords.front());
    if (x->op == ScalarOp::Load) edges.add_turns_of(x->coords.front());
  });
  const int64_t count = std::ssize(edges.all()) - 1;
  if (count < 2 || count > policy::kMostPieces) return {};
  std::vector<Piece> pieces;
  int cost = 0;
  for (int64_t i = 0; i < count; ++i) {
    Piece& piece = pieces.emplace_back(Piece{edges.all()[i], nest});
    piece.nest.outer.back().extent = edges.all()[i + 1] - piece.begin;
    Rewriter shifted;
    shifted.vars[axis.id] = piece.begin + var_of(piece.nest.outer.back());
    for (Loop& loop : piece.nest.loops) {
      for (Statement& s : loop.statements) s.destination = shifted(s.destination), s.value = shifted(s.value);
    }
    for_each_node(piece.nest.roots(), [&](const Expr& x) { cost += cost_of(x->op); });
  }
  return cost <= policy::kMostCostOfPieces ? pieces : std::vector<Piece>();
}

bool may_repeat_elements(const Nest& nest) {
  const std::set<int> written = nest.writes();
  bool may = true;
  for (const Loop& loop : nest.loops) {
    for (const Statement& reader : loop.statements) {
      for_each_load({&reader.value, 1}, [&](const Expr& load) {
        may = may && !written.contains(load->id) && std::ranges::none_of(loop.statements, [&](const Statement& s) {
                return same(s.destination->coords, load->coords);
              });
      });
    }
  }
  return may;
}

}  // namespace tiercel
