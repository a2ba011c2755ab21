// Symbolic integers: sizes, strides and loop indices.
//
// A Sym is a polynomial in normal form over atoms. `a % b` is stored as `a - b * (a / b)`, so an index that was split
// into coordinates adds back up to itself without any rewrite rule.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ir/support/fingerprint.h"

namespace tiercel {

struct Atom;
struct ExprNode;
using AtomPtr = std::shared_ptr<const Atom>;

// What a value varies with inside a kernel: one bit per loop variable, and one for the contents of tensors.
using VarSet = uint64_t;
constexpr int kMaxVars = 63;
constexpr VarSet kReadsData = VarSet{1} << kMaxVars;
constexpr VarSet var_bit(int id) { return VarSet{1} << id; }

struct Term {
  int64_t coefficient;
  std::vector<AtomPtr> factors;  // sorted
};

class Sym {
 public:
  Sym(int64_t constant = 0) : constant_(constant) {}  // NOLINT(google-explicit-constructor)
  explicit Sym(AtomPtr atom);
  Sym(int64_t constant, std::vector<Term> terms);

  // An argument of the trace that was `hint` when recorded. A size is at least 2: 0 and 1 are always specialised.
  static Sym symbol(int id, int64_t hint, bool is_size);
  // A loop variable in [0, bound).
  static Sym var(int id, const Sym& bound);

  bool is_constant() const { return !terms_; }
  bool is(int64_t value) const { return !terms_ && constant_ == value; }
  int64_t constant_term() const { return constant_; }
  std::span<const Term> terms() const;
  // The atom, if this is exactly one.
  const Atom* as_atom() const;
  // The id, if this is exactly one loop variable.
  std::optional<int> as_var() const;
  VarSet vars() const;
  Fingerprint fingerprint() const;

  // The value in the recorded call. For heuristics and messages only: it records no guard.
  int64_t hint() const;
  // The value in the recorded call, with a guard that it stays so.
  int64_t pin() const;
  int64_t evaluate(std::span<const int64_t> symbols) const { return terms_ ? evaluate_terms(&symbols) : constant_; }

 private:
  friend struct Atom;
  int64_t evaluate_terms(const std::span<const int64_t>* symbols) const;

  int64_t constant_;
  std::shared_ptr<const std::vector<Term>> terms_;
};

using Sizes = std::vector<Sym>;
using Index = std::vector<Sym>;

struct Atom {
  enum class Kind : uint8_t { Var, Symbol, Div, Min, Max, Data };

  Kind kind;
  int id = 0;                            // Var, Symbol
  int64_t hint = 0;                      // Symbol
  bool is_size = false;                  // Symbol
  Sym a, b;                              // Div, Min, Max: the operands. Var, Data: `a` is the exclusive bound
  std::shared_ptr<const ExprNode> data;  // Data: an index read from a tensor
  VarSet vars = 0;
  Fingerprint fingerprint;

  int64_t evaluate(const std::span<const int64_t>* symbols) const;
};

Sym operator+(const Sym& a, const Sym& b);
Sym operator-(const Sym& a, const Sym& b);
Sym operator*(const Sym& a, const Sym& b);
Sym operator-(const Sym& a);
// Division rounds down. The divisor must be positive.
Sym operator/(const Sym& a, const Sym& b);
Sym operator%(const Sym& a, const Sym& b);
Sym ceil_div(const Sym& a, const Sym& b);
Sym min(const Sym& a, const Sym& b);
Sym max(const Sym& a, const Sym& b);
Sym product(std::span<const Sym> factors);
Sym dot(std::span<const Sym> a, std::span<const Sym> b);

// Equal as expressions. Records no guard.
bool same(const Sym& a, const Sym& b);
bool same(std::span<const Sym> a, std::span<const Sym> b);

// a / b, if it leaves no remainder whatever the symbols are.
std::optional<Sym> exact_quotient(const Sym& a, const Sym& b);

// Rebuilds `x` with each atom replaced.
Sym map_atoms(const Sym& x, const std::function<Sym(const AtomPtr&)>& replace);

// c, if x is `c * var + rest` and neither c nor rest varies with that variable.
std::optional<Sym> coefficient_of(const Sym& x, int var);

bool has_symbols(const Sym& x);
// Whether a division inside `x` varies with a loop variable.
bool divides_a_var(const Sym& x);

std::string to_string(const Sym& x);
std::string to_string(const Sym& x, const std::function<std::string(int)>& symbol_name);
std::string to_string(std::span<const Sym> sizes);
// The sizes of the recorded call, for error messages.
std::string describe(std::span<const Sym> sizes);

}  // namespace tiercel
