#include "jit/cuda/widening.h"

#include <algorithm>

#include "ir/scalar/bounds.h"
#include "jit/cuda/source_writer.h"

namespace tiercel::cuda {
namespace {

constexpr int kWidestAccess = 16, kMostLanes = 8;

// The steps of an address along the other axes, and where it starts. Nothing if one of them rules wide accesses out.
std::optional<Sizes> steps_of(const Sym& rest, int lanes) {
  Sizes steps;
  if (rest.constant_term() % lanes != 0) return std::nullopt;
  for (const Term& term : rest.terms()) {
    Sym step = term.coefficient;
    for (const AtomPtr& factor : term.factors) step = factor->vars == 0 ? step * Sym(factor) : step;
    if (exact_quotient(step, lanes)) continue;
    if (step.is_constant()) return std::nullopt;
    steps.push_back(step);
  }
  return steps;
}

std::vector<std::vector<Expr>> runs_in(const std::vector<Expr>& values, std::vector<Rewriter> lanes,
                                       const std::vector<Expr>& taken) {
  std::vector<Expr> roots, loads;
  std::set<Fingerprint> left;
  for (Rewriter& lane : lanes) {
    for (const Expr& value : values) roots.push_back(lane(value));
  }
  for_each_load(roots, [&](const Expr& each) {
    loads.push_back(each);
    left.insert(each->fingerprint);
  });
  for (const Expr& each : taken) left.erase(lanes.front()(each)->fingerprint);
  std::vector<std::vector<Expr>> runs;
  const auto count = static_cast<int>(lanes.size());
  for (const Expr& first : loads) {
    if (const std::optional<Sizes> steps = steps_of(first->coords.front(), count); !steps || !steps->empty()) continue;
    const Expr mask = first->operands.empty() ? Expr() : first->operands.front();
    std::vector<Expr> run(count);
    for (int lane = 0; lane < count; ++lane)
      run[lane] = load(first->id, first->storage, {first->coords.front() + lane}, mask);
    if (std::ranges::all_of(run, [&](const Expr& each) { return left.contains(each->fingerprint); }))
      runs.push_back(std::move(run));
  }
  return runs;
}

}  // namespace

Widening widening_of(const Axis& axis, const std::vector<Statement>& statements) {
  std::vector<Expr> values, loads, destinations;
  const auto is_consecutive = [&](const Expr& x) {
    return x->operands.empty() && coefficient_of(x->coords.front(), axis.id).value_or(0).is(1);
  };
  for (const Statement& s : statements) {
    values.push_back(s.value);
    if (s.kind == Statement::Kind::Store && s.is_stored && s.combine == Combine::Replace &&
        is_consecutive(s.destination))
      destinations.push_back(s.destination);
  }
  for_each_load(values, [&](const Expr& load) { is_consecutive(load) ? loads.push_back(load) : void(); });
  Widening wide;
  for (const auto* accesses : {&loads, &destinations}) {
    for (const Expr& x : *accesses)
      wide.lanes = std::max(wide.lanes, std::min(kWidestAccess / size_of(x->storage), kMostLanes));
  }
  while (axis.extent.is_constant() && axis.extent.hint() % wide.lanes != 0) wide.lanes /= 2;
  if (!exact_quotient(axis.extent, wide.lanes)) wide.multiples.push_back(axis.extent);
  Rewriter at_start;
  at_start.vars[axis.id] = 0;
  const auto is_aligned = [&](const Expr& x) {
    const std::optional<Sizes> steps = steps_of(at_start(x->coords.front()), wide.lanes);
    if (steps) wide.multiples.insert(wide.multiples.end(), steps->begin(), steps->end());
    return steps.has_value();
  };
  std::ranges::copy_if(loads, std::back_inserter(wide.loads), is_aligned);
  std::ranges::copy_if(destinations, std::back_inserter(wide.destinations), is_aligned);
  if (wide.lanes == 1 || wide.loads.size() + wide.destinations.size() == 0) return {};
  wide.runs = runs_in(values, lanes_along(axis, wide.lanes), wide.loads);
  return wide;
}

std::vector<Rewriter> lanes_along(const Axis& axis, int lanes) {
  const Sym pack = Sym::var(axis.id, ceil_div(upper_bound(axis.extent).value(), lanes));
  std::vector<Rewriter> rewriters(lanes);
  for (int lane = 0; lane < lanes; ++lane) rewriters[lane].vars[axis.id] = pack * lanes + lane;
  return rewriters;
}

std::string pack_type(const Expr& access, int lanes) {
  return fmt::format("Pack<{}, {}>", element_type(access->storage), lanes);
}

}  // namespace tiercel::cuda
