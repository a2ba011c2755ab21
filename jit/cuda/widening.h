// Which of a loop's accesses can take several neighbouring iterations at once.
#pragma once

#include "ir/scalar/rewrite.h"
#include "jit/loops/loop_ir.h"

namespace tiercel::cuda {

struct Widening {
  int lanes = 1;
  std::vector<Expr> loads, destinations;  // that are consecutive along the loop
  Sizes multiples;                        // what must be a multiple of `lanes`
  // Of the lanes' other loads, each set that has one mask and fills an aligned pack, as those of a strided window do.
  std::vector<std::vector<Expr>> runs;
};

Widening widening_of(const Axis& axis, const std::vector<Statement>& statements);

// For each lane, what turns an expression of `axis` into one of the pack's number, under the same id.
std::vector<Rewriter> lanes_along(const Axis& axis, int lanes);

std::string pack_type(const Expr& access, int lanes);

}  // namespace tiercel::cuda
