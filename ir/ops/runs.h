// Reductions over runs of a list, whose lengths are data.
#pragma once

#include "ir/builder/arg.h"

namespace tiercel {

// A loop's length cannot come from data. So the runs are cut into pieces no longer than the mean run, each piece is
// reduced under a mask, and the few pieces of each run are then combined. However uneven the runs, there are at most
// twice as many steps as items.
class Runs {
 public:
  // `rest` is the index of the result, after the run.
  using Element = std::function<Expr(const Sym& item, const Sym& run, const Index& rest)>;

  // Both are int64 vectors. The caller has checked that the runs lie in order among `items`, and do not overlap.
  Runs(Builder& b, TensorRef begins, TensorRef ends, Sym items);

  const Sym& count() const { return begins_.sizes[0]; }
  Expr length(const Sym& run) const { return b_.load(ends_, {run}) - b_.load(begins_, {run}); }

  // Has a row of sizes `rest` for each run.
  TensorRef reduce(Combine combine, DType dtype, const Sizes& rest, const Element& element) const;

 private:
  Builder& b_;
  TensorRef begins_, ends_;
  Sym items_, longest_;
  TensorRef owners_, piece_begins_, piece_ends_;
};

// For each of `items`, the last run that begins at or before it, or 0. The int64 `begins` rise, from 0 to `items`.
TensorRef owners_of(Builder& b, const TensorRef& begins, const Sym& items);

}  // namespace tiercel
