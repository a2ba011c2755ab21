#include "ir/scalar/sym.h"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "ir/scalar/bounds.h"
#include "ir/scalar/expr.h"
#include "ir/support/error.h"
#include "ir/support/join.h"

namespace tiercel {
namespace {

int64_t checked_add(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_add_overflow(a, b, &result)) fail("integer arithmetic on sizes overflows 64 bits");
  return result;
}

int64_t checked_mul(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result)) fail("integer arithmetic on sizes overflows 64 bits");
  return result;
}

int64_t floor_div(int64_t a, int64_t b) {
  if (b <= 0) bug("a size was divided by a number that is not positive");
  return a / b - static_cast<int64_t>(a % b < 0);
}

std::strong_ordering compare_atoms(const AtomPtr& a, const AtomPtr& b) {
  return std::tie(a->kind, a->id, a->fingerprint) <=> std::tie(b->kind, b->id, b->fingerprint);
}

bool atom_before(const AtomPtr& a, const AtomPtr& b) { return compare_atoms(a, b) < 0; }

// Graded lexicographic, highest first. Long division terminates because this is a monomial order.
std::strong_ordering compare_monomials(const Term& a, const Term& b) {
  if (a.factors.size() != b.factors.size()) return b.factors.size() <=> a.factors.size();
  return std::lexicographical_compare_three_way(a.factors.begin(), a.factors.end(), b.factors.begin(), b.factors.end(),
                                                compare_atoms);
}

Sym make_atom(Atom atom) {
  atom.vars |= atom.a.vars() | atom.b.vars();
  atom.fingerprint = Hasher().add(atom.kind).add(atom.id).add(atom.a.fingerprint()).add(atom.b.fingerprint()).finish();
  return Sym(std::make_shared<const Atom>(std::move(atom)));
}

std::optional<Sym> divide_term(const Term& term, const Term& divisor) {
  const bool overflows = term.coefficient == INT64_MIN && divisor.coefficient == -1;
  if (overflows || term.coefficient % divisor.coefficient != 0 ||
      !std::ranges::includes(term.factors, divisor.factors, atom_before)) {
    return std::nullopt;
  }
  Term quotient{term.coefficient / divisor.coefficient, {}};
  std::ranges::set_difference(term.factors, divisor.factors, std::back_inserter(quotient.factors), atom_before);
  return Sym(0, {std::move(quotient)});
}

struct Division {
  Sym quotient, remainder;
};

Division long_divide(const Sym& a, const Sym& b) {
  if (b.is_constant()) {
    const int64_t divisor = b.constant_term();
    const int64_t times = floor_div(a.constant_term(), divisor), left = a.constant_term() % divisor;
    std::vector<Term> whole;
    std::vector<Term> rest;
    for (const Term& term : a.terms()) {
      if (term.coefficient % divisor == 0) {
        whole.push_back({term.coefficient / divisor, term.factors});
      } else {
        rest.push_back(term);
      }
    }
    return {Sym(times, std::move(whole)), Sym(left < 0 ? left + divisor : left, std::move(rest))};
  }
  Division result{0, a};
  for (size_t i = 0; i < result.remainder.terms().size();) {
    if (const std::optional<Sym> step = divide_term(result.remainder.terms()[i], b.terms().front())) {
      result = {result.quotient + *step, result.remainder - *step * b};
    } else {
      ++i;
    }
  }
  return result;
}

// (g * x + y) / (g * n) is x / n when 0 <= y < g.
std::optional<Sym> divide_in_two_steps(const Sym& a, int64_t divisor) {
  for (const Term& term : a.terms()) {
    const int64_t factor = std::gcd(term.coefficient % divisor, divisor);
    if (factor == 1) continue;
    const auto [quotient, remainder] = long_divide(a, factor);
    if (provably_nonnegative(remainder) && provably_nonnegative(factor - 1 - remainder)) {
      return quotient / (divisor / factor);
    }
  }
  return std::nullopt;
}

bool any_atom(const Sym& x, bool (*test)(const Atom&)) {
  return std::ranges::any_of(x.terms(), [&](const Term& term) {
    return std::ranges::any_of(term.factors, [&](const AtomPtr& atom) {
      return test(*atom) || any_atom(atom->a, test) || any_atom(atom->b, test);
    });
  });
}

std::string atom_text(const Atom& atom, const std::function<std::string(int)>& name) {
  const auto operand = [&](const Sym& x) {
    return x.is_constant() || x.as_atom() ? to_string(x, name) : "(" + to_string(x, name) + ")";
  };
  switch (atom.kind) {
    case Atom::Kind::Var: return fmt::format("i{}", atom.id);
    case Atom::Kind::Symbol: return name(atom.id);
    case Atom::Kind::Div: return fmt::format("({} // {})", operand(atom.a), operand(atom.b));
    case Atom::Kind::Min: return fmt::format("min({}, {})", to_string(atom.a, name), to_string(atom.b, name));
    case Atom::Kind::Max: return fmt::format("max({}, {})", to_string(atom.a, name), to_string(atom.b, name));
    case Atom::Kind::Data: return to_string(Expr(atom.data));
  }
  bug("unknown atom");
}

}  // namespace

Sym::Sym(AtomPtr atom)
    : constant_(0), terms_(std::make_shared<const std::vector<Term>>(1, Term{1, {std::move(atom)}})) {}

Sym::Sym(int64_t constant, std::vector<Term> terms) : constant_(constant) {
  std::ranges::sort(terms, [](const Term& a, const Term& b) { return compare_monomials(a, b) < 0; });
  std::vector<Term> merged;
  merged.reserve(terms.size());
  for (Term& term : terms) {
    if (term.factors.empty()) {
      constant_ = checked_add(constant_, term.coefficient);
    } else if (!merged.empty() && compare_monomials(merged.back(), term) == 0) {
      merged.back().coefficient = checked_add(merged.back().coefficient, term.coefficient);
    } else {
      merged.push_back(std::move(term));
    }
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  if (!merged.empty()) terms_ = std::make_shared<const std::vector<Term>>(std::move(merged));
}

Sym Sym::symbol(int id, int64_t hint, bool is_size) {
  return make_atom({.kind = Atom::Kind::Symbol, .id = id, .hint = hint, .is_size = is_size});
}

Sym Sym::var(int id, const Sym& bound) {
  if (id >= kMaxVars) throw Unsupported(fmt::format("an op loops over at most {} dimensions", kMaxVars));
  if (bound.is(1)) return 0;
  return make_atom({.kind = Atom::Kind::Var, .id = id, .a = bound, .vars = var_bit(id)});
}

std::span<const Term> Sym::terms() const { return terms_ ? std::span<const Term>(*terms_) : std::span<const Term>(); }

const Atom* Sym::as_atom() const {
  if (constant_ != 0 || terms().size() != 1) return nullptr;
  const Term& term = terms_->front();
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors.front().get() : nullptr;
}

std::optional<int> Sym::as_var() const {
  const Atom* atom = as_atom();
  return atom && atom->kind == Atom::Kind::Var ? std::optional(atom->id) : std::nullopt;
}

VarSet Sym::vars() const {
  VarSet vars = 0;
  for (const Term& term : terms()) {
    for (const AtomPtr& factor : term.factors) vars |= factor->vars;
  }
  return vars;
}

Fingerprint Sym::fingerprint() const {
  if (!terms_) return {static_cast<uint64_t>(constant_), 0};
  Hasher hasher;
  hasher.add(constant_);
  for (const Term& term : *terms_) {
    hasher.add(term.coefficient).add(term.factors.size());
    for (const AtomPtr& factor : term.factors) hasher.add(factor->fingerprint);
  }
  return hasher.finish();
}

int64_t Sym::hint() const { return evaluate_terms(nullptr); }

int64_t Sym::evaluate_terms(const std::span<const int64_t>* symbols) const {
  int64_t total = constant_;
  for (const Term& term : terms()) {
    int64_t part = term.coefficient;
    for (const AtomPtr& factor : term.factors) part = checked_mul(part, factor->evaluate(symbols));
    total = checked_add(total, part);
  }
  return total;
}

int64_t Atom::evaluate(const std::span<const int64_t>* symbols) const {
  switch (kind) {
    case Kind::Symbol: return symbols ? (*symbols)[id] : hint;
    case Kind::Div: return floor_div(a.evaluate_terms(symbols), b.evaluate_terms(symbols));
    case Kind::Min: return std::min(a.evaluate_terms(symbols), b.evaluate_terms(symbols));
    case Kind::Max: return std::max(a.evaluate_terms(symbols), b.evaluate_terms(symbols));
    default: bug("a loop index has no value outside its loop");
  }
}

Sym operator+(const Sym& a, const Sym& b) {
  if (b.is(0)) return a;
  if (a.is(0)) return b;
  const int64_t constant = checked_add(a.constant_term(), b.constant_term());
  if (a.is_constant() && b.is_constant()) return constant;
  std::vector<Term> terms(a.terms().begin(), a.terms().end());
  terms.insert(terms.end(), b.terms().begin(), b.terms().end());
  return {constant, std::move(terms)};
}

Sym operator*(const Sym& a, const Sym& b) {
  if (b.is(1) || a.is(0)) return a;
  if (a.is(1) || b.is(0)) return b;
  const int64_t constant = checked_mul(a.constant_term(), b.constant_term());
  if (a.is_constant() && b.is_constant()) return constant;
  std::vector<Term> terms;
  const auto add_scaled = [&](const Sym& x, int64_t scale) {
    if (scale == 0) return;
    for (const Term& term : x.terms()) terms.push_back({checked_mul(term.coefficient, scale), term.factors});
  };
  add_scaled(a, b.constant_term());
  add_scaled(b, a.constant_term());
  for (const Term& left : a.terms()) {
    for (const Term& right : b.terms()) {
      Term& term = terms.emplace_back(Term{checked_mul(left.coefficient, right.coefficient), {}});
      std::ranges::merge(left.factors, right.factors, std::back_inserter(term.factors), atom_before);
    }
  }
  return {constant, std::move(terms)};
}

Sym operator-(const Sym& a) { return a * -1; }
Sym operator-(const Sym& a, const Sym& b) { return a + -b; }

Sym operator/(const Sym& a, const Sym& b) {
  if (b.is(1)) return a;
  if (a.is_constant() && b.is_constant()) return floor_div(a.constant_term(), b.constant_term());
  const auto [quotient, remainder] = long_divide(a, b);
  if (remainder.is(0)) return quotient;
  if (provably_nonnegative(remainder) && provably_nonnegative(b - 1 - remainder)) return quotient;
  if (provably_nonnegative(-1 - remainder) && provably_nonnegative(remainder + b)) return quotient - 1;
  if (b.is_constant()) {
    const Interval range = interval_of(remainder);
    const bool fits = range.low >= INT64_MIN && range.high <= INT64_MAX;
    if (fits && range.high - range.low < static_cast<long double>(b.constant_term())) {
      const int64_t low = floor_div(static_cast<int64_t>(range.low), b.constant_term());
      if (low == floor_div(static_cast<int64_t>(range.high), b.constant_term())) return quotient + low;
    }
    if (const std::optional<Sym> smaller = divide_in_two_steps(remainder, b.constant_term())) {
      return quotient + *smaller;
    }
  }
  if (const Atom* inner = remainder.as_atom(); inner && inner->kind == Atom::Kind::Div) {
    return quotient + inner->a / (inner->b * b);
  }
  return quotient + make_atom({.kind = Atom::Kind::Div, .a = remainder, .b = b});
}

Sym operator%(const Sym& a, const Sym& b) { return a - a / b * b; }
Sym ceil_div(const Sym& a, const Sym& b) { return (a + b - 1) / b; }

Sym min(const Sym& a, const Sym& b) {
  if (provably_nonnegative(b - a)) return a;
  if (provably_nonnegative(a - b)) return b;
  return make_atom({.kind = Atom::Kind::Min, .a = a, .b = b});
}

Sym max(const Sym& a, const Sym& b) {
  if (provably_nonnegative(a - b)) return a;
  if (provably_nonnegative(b - a)) return b;
  return make_atom({.kind = Atom::Kind::Max, .a = a, .b = b});
}

Sym product(std::span<const Sym> factors) {
  return std::accumulate(factors.begin(), factors.end(), Sym(1), std::multiplies<>());
}

Sym dot(std::span<const Sym> a, std::span<const Sym> b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), Sym(0));
}

bool same(const Sym& a, const Sym& b) {
  return a.constant_term() == b.constant_term() &&
         std::ranges::equal(a.terms(), b.terms(), [](const Term& x, const Term& y) {
           return x.coefficient == y.coefficient && compare_monomials(x, y) == 0;
         });
}

bool same(std::span<const Sym> a, std::span<const Sym> b) {
  return std::ranges::equal(a, b, [](const Sym& x, const Sym& y) { return same(x, y); });
}

std::optional<Sym> exact_quotient(const Sym& a, const Sym& b) {
  const auto [quotient, remainder] = long_divide(a, b);
  return remainder.is(0) ? std::optional(quotient) : std::nullopt;
}

Sym map_atoms(const Sym& x, const std::function<Sym(const AtomPtr&)>& replace) {
  if (x.is_constant()) return x;
  int64_t constant = x.constant_term();
  std::vector<Term> terms;
  for (const Term& term : x.terms()) {
    Sym part = term.coefficient;
    for (const AtomPtr& factor : term.factors) part = part * replace(factor);
    constant = checked_add(constant, part.constant_term());
    terms.insert(terms.end(), part.terms().begin(), part.terms().end());
  }
  return {constant, std::move(terms)};
}

std::optional<Sym> coefficient_of(const Sym& x, int var) {
  std::vector<Term> terms;
  for (const Term& term : x.terms()) {
    const auto varies = [&](const AtomPtr& factor) { return (factor->vars & var_bit(var)) != 0; };
    const auto found = std::ranges::find_if(term.factors, varies);
    if (found == term.factors.end()) continue;
    if ((*found)->kind != Atom::Kind::Var || std::ranges::count_if(term.factors, varies) > 1) return std::nullopt;
    Term& rest = terms.emplace_back(term);
    std::erase_if(rest.factors, varies);
  }
  return Sym(0, std::move(terms));
}

bool has_symbols(const Sym& x) {
  return any_atom(x, [](const Atom& atom) { return atom.kind == Atom::Kind::Symbol; });
}

bool divides_a_var(const Sym& x) {
  return any_atom(x, [](const Atom& atom) { return atom.kind == Atom::Kind::Div && atom.vars != 0; });
}

std::string to_string(const Sym& x, const std::function<std::string(int)>& symbol_name) {
  std::string text;
  const auto append = [&](int64_t coefficient, const std::string& factors) {
    std::string number = std::to_string(coefficient);
    if (coefficient < 0) number.erase(0, 1);
    if (!text.empty()) text += coefficient < 0 ? " - " : " + ";
    if (text.empty() && coefficient < 0) text += "-";
    if (factors.empty()) {
      text += number;
    } else {
      text += number == "1" ? factors : number + " * " + factors;
    }
  };
  for (const Term& term : x.terms()) {
    append(term.coefficient,
           join(term.factors, [&](const AtomPtr& atom) { return atom_text(*atom, symbol_name); }, " * "));
  }
  if (x.constant_term() != 0 || text.empty()) append(x.constant_term(), "");
  return text;
}

std::string to_string(const Sym& x) {
  return to_string(x, [](int id) { return fmt::format("s{}", id); });
}

std::string to_string(std::span<const Sym> sizes) {
  return "[" + join(sizes, [](const Sym& size) { return to_string(size); }) + "]";
}

std::string describe(std::span<const Sym> sizes) {
  return "[" + join(sizes, [](const Sym& size) { return std::to_string(size.hint()); }) + "]";
}

}  // namespace tiercel
