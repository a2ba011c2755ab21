// Comparisons of sizes. Branching on one takes the recorded call's side, and records a guard that later calls take it
// too, unless the outcome is the same for all sizes.
#pragma once

#include <string>
#include <unordered_set>
#include <vector>

#include "ir/scalar/sym.h"

namespace tiercel {

struct Condition {
  enum class Relation : uint8_t { Equal, NotEqual, Less, LessEqual };

  Sym left;
  Relation relation;
  Sym right;

  explicit operator bool() const;
  bool holds(std::span<const int64_t> symbols) const;
  std::string text(const std::function<std::string(int)>& symbol_name) const;
};

Condition operator==(const Sym& a, const Sym& b);
Condition operator!=(const Sym& a, const Sym& b);
Condition operator<(const Sym& a, const Sym& b);
Condition operator<=(const Sym& a, const Sym& b);
Condition operator>(const Sym& a, const Sym& b);
Condition operator>=(const Sym& a, const Sym& b);

// Whether two lists of sizes are equal, with guards.
bool equal(std::span<const Sym> a, std::span<const Sym> b);

// Collects the conditions that this thread branches on during its lifetime.
class Assumptions {
 public:
  Assumptions();
  ~Assumptions();
  Assumptions(const Assumptions&) = delete;
  Assumptions& operator=(const Assumptions&) = delete;

  // In the order they were made: a later one may divide by a size that an earlier one found positive.
  const std::vector<Condition>& conditions() const { return conditions_; }

 private:
  friend struct Condition;

  Assumptions* outer_;
  std::vector<Condition> conditions_;
  std::unordered_set<Fingerprint, Fingerprint::Hash> seen_;
};

}  // namespace tiercel
