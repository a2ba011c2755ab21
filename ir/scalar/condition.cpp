#include "ir/scalar/condition.h"

#include <algorithm>
#include <array>

#include "ir/scalar/bounds.h"
#include "ir/support/error.h"

namespace tiercel {
namespace {

using Relation = Condition::Relation;

thread_local Assumptions* current = nullptr;

bool compare(int64_t a, Relation relation, int64_t b) {
  switch (relation) {
    case Relation::Equal: return a == b;
    case Relation::NotEqual: return a != b;
    case Relation::Less: return a < b;
    case Relation::LessEqual: return a <= b;
  }
  bug("unknown relation");
}

Condition negation(const Condition& c) {
  switch (c.relation) {
    case Relation::Equal: return c.left != c.right;
    case Relation::NotEqual: return c.left == c.right;
    case Relation::Less: return c.right <= c.left;
    case Relation::LessEqual: return c.right < c.left;
  }
  bug("unknown relation");
}

bool always_holds(const Condition& c) {
  const Sym gap = c.right - c.left;
  switch (c.relation) {
    case Relation::Equal: return gap.is(0);
    case Relation::NotEqual: return provably_nonnegative(gap - 1) || provably_nonnegative(-gap - 1);
    case Relation::Less: return provably_nonnegative(gap - 1);
    case Relation::LessEqual: return provably_nonnegative(gap);
  }
  bug("unknown relation");
}

}  // namespace

Condition::operator bool() const {
  const bool outcome = compare(left.hint(), relation, right.hint());
  if (left.is_constant() && right.is_constant()) return outcome;
  if (!current) bug("a size was compared outside a recording");
  Condition taken = outcome ? *this : negation(*this);
  const Fingerprint print = Hasher().add(taken.relation).add((taken.right - taken.left).fingerprint()).finish();
  if (current->seen_.insert(print).second && !always_holds(taken)) current->conditions_.push_back(std::move(taken));
  return outcome;
}

bool Condition::holds(std::span<const int64_t> symbols) const {
  return compare(left.evaluate(symbols), relation, right.evaluate(symbols));
}

std::string Condition::text(const std::function<std::string(int)>& symbol_name) const {
  constexpr std::array<std::string_view, 4> kSigns = {"==", "!=", "<", "<="};
  return fmt::format("{} {} {}", to_string(left, symbol_name), kSigns[static_cast<size_t>(relation)],
                     to_string(right, symbol_name));
}

Condition operator==(const Sym& a, const Sym& b) { return {a, Relation::Equal, b}; }
Condition operator!=(const Sym& a, const Sym& b) { return {a, Relation::NotEqual, b}; }
Condition operator<(const Sym& a, const Sym& b) { return {a, Relation::Less, b}; }
Condition operator<=(const Sym& a, const Sym& b) { return {a, Relation::LessEqual, b}; }
Condition operator>(const Sym& a, const Sym& b) { return b < a; }
Condition operator>=(const Sym& a, const Sym& b) { return b <= a; }

bool equal(std::span<const Sym> a, std::span<const Sym> b) {
  return std::ranges::equal(a, b, [](const Sym& x, const Sym& y) { return static_cast<bool>(x == y); });
}

int64_t Sym::pin() const {
  const int64_t value = hint();
  static_cast<void>(static_cast<bool>(*this == value));
  return value;
}

Assumptions::Assumptions() : outer_(current) { current = this; }
Assumptions::~Assumptions() { current = outer_; }

}  // namespace tiercel
