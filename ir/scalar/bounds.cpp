#include "ir/scalar/bounds.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace tiercel {
namespace {

constexpr long double kInfinity = std::numeric_limits<long double>::infinity();

Interval multiply(Interval a, Interval b) {
  const auto times = [](long double x, long double y) { return x == 0 || y == 0 ? 0 : x * y; };
  const auto [low, high] =
      std::minmax({times(a.low, b.low), times(a.low, b.high), times(a.high, b.low), times(a.high, b.high)});
  return {low, high};
}

Interval interval_of(const Atom& atom) {
  if (atom.kind == Atom::Kind::Symbol) return {atom.is_size ? 2 : -kInfinity, kInfinity};
  const Interval a = interval_of(atom.a);
  const Interval b = interval_of(atom.b);
  switch (atom.kind) {
    case Atom::Kind::Min: return {std::min(a.low, b.low), std::min(a.high, b.high)};
    case Atom::Kind::Max: return {std::max(a.low, b.low), std::max(a.high, b.high)};
    case Atom::Kind::Div: {
      const long double least = std::max(b.low, 1.0L);
      return {std::floor(a.low / (a.low < 0 ? least : b.high)), std::floor(a.high / (a.high < 0 ? b.high : least))};
    }
    default: return {0, std::max(a.high - 1, 0.0L)};
  }
}

std::optional<Sym> extreme(const Sym& x, bool upper);

std::optional<Sym> extreme(const AtomPtr& atom, bool upper) {
  if (atom->vars == 0) return Sym(atom);
  if (atom->kind == Atom::Kind::Var || atom->kind == Atom::Kind::Data) return upper ? atom->a - 1 : Sym(0);
  const std::optional<Sym> a = extreme(atom->a, upper);
  const std::optional<Sym> b = extreme(atom->b, upper);
  if ((!a || !b) && atom->kind == (upper ? Atom::Kind::Min : Atom::Kind::Max)) return a ? a : b;
  if (!a || !b) return std::nullopt;
  if (atom->kind == Atom::Kind::Div) return atom->b.vars() ? std::nullopt : std::optional(*a / *b);
  return atom->kind == Atom::Kind::Min ? min(*a, *b) : max(*a, *b);
}

std::optional<Sym> extreme(const Sym& x, bool upper) {
  if (x.vars() == 0) return x;
  Sym total = x.constant_term();
  for (const Term& term : x.terms()) {
    Sym part = term.coefficient;
    for (const AtomPtr& factor : term.factors) {
      // A product is monotonic in one factor only if the others keep their sign.
      const auto other_varies = [&](const AtomPtr& other) { return &other != &factor && other->vars != 0; };
      if (std::ranges::any_of(term.factors, other_varies) && interval_of(*factor).low < 0) return std::nullopt;
      const std::optional<Sym> end = extreme(factor, upper == (term.coefficient > 0));
      if (!end) return std::nullopt;
      part = part * *end;
    }
    total = total + part;
  }
  return total;
}

// Writes each atom as its least value plus something nonnegative. If no coefficient is then negative, neither is x.
bool nonnegative_when_shifted(const Sym& x) {
  bool bounded = true;
  const Sym shifted = map_atoms(x, [&](const AtomPtr& atom) {
    const long double low = interval_of(*atom).low;
    bounded = bounded && std::abs(low) < (1 << 20);
    return bounded ? Sym(atom) + static_cast<int64_t>(low) : Sym(0);
  });
  return bounded && shifted.constant_term() >= 0 &&
         std::ranges::all_of(shifted.terms(), [](const Term& term) { return term.coefficient > 0; });
}

}  // namespace

Interval interval_of(const Sym& x) {
  const auto point = [](int64_t value) {
    return Interval{static_cast<long double>(value), static_cast<long double>(value)};
  };
  Interval total = point(x.constant_term());
  for (const Term& term : x.terms()) {
    Interval part = point(term.coefficient);
    for (const AtomPtr& factor : term.factors) part = multiply(part, interval_of(*factor));
    total = {total.low + part.low, total.high + part.high};
  }
  return total;
}

bool fits_int32(const Sym& x) {
  const Interval range = interval_of(x);
  return range.low >= INT32_MIN && range.high <= INT32_MAX;
}

std::optional<Sym> upper_bound(const Sym& x) { return extreme(x, true); }

bool provably_nonnegative(const Sym& x) {
  if (x.is_constant()) return x.constant_term() >= 0;
  const Interval range = interval_of(x);
  if (range.low >= 0) return true;
  if (std::isfinite(range.low) && std::isfinite(range.high)) return false;
  const std::optional<Sym> least = extreme(x, false);
  return least && (least->is_constant() ? least->constant_term() >= 0 : nonnegative_when_shifted(*least));
}

}  // namespace tiercel
