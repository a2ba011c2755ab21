// Walking and rebuilding expressions. Each shared subexpression is visited once.
#pragma once

#include <functional>
#include <unordered_map>

#include "ir/scalar/expr.h"

namespace tiercel {

class Rewriter {
 public:
  // What replaces each loop variable, by id. Those with no entry stay.
  std::unordered_map<int, Sym> vars;
  // The values of the symbols, to replace them too.
  std::optional<std::span<const int64_t>> symbols;
  // What replaces a load, given its rewritten coordinates and mask. An empty result keeps the load.
  std::function<Expr(const ExprNode& load, const Index& coords, const Expr& mask)> loads;

  Expr operator()(const Expr& x);
  Sym operator()(const Sym& x);
  Index operator()(const Index& coords);

 private:
  bool may_change(VarSet varies) const;
  Expr rebuild(const Expr& x);
  Sym rebuild(const AtomPtr& atom);

  std::unordered_map<Fingerprint, Expr, Fingerprint::Hash> done_;
  std::unordered_map<Fingerprint, Sym, Fingerprint::Hash> atoms_done_;
};

// Replaces loop variable i with index[i].
Rewriter at_index(const Index& index);

// Calls `visit` on each distinct node, operands first, including those inside indices read from data.
void for_each_node(std::span<const Expr> roots, const std::function<void(const Expr&)>& visit);
void for_each_load(std::span<const Expr> roots, const std::function<void(const Expr&)>& visit);

// In vector instructions, roughly.
int cost_of(const Expr& x);

}  // namespace tiercel
