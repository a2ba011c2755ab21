// Reductions over runs of a list, whose lengths are data.
#pragma once

#include "ir/builder/arg.h"

namespace tiercel {

// A loop has one length for all runs, so this waits to learn the longest. If the others are nearly as long, each is
// one loop under a mask. If not, long runs are cut into pieces, and short ones are combined an item at a time.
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
};

// Runs that are cut into `count` pieces of one length, so that a piece may reach past the end of its run.
class Pieces {
 public:
  // Each run has its first item in `begins`, and its first piece in `firsts`.
  Pieces(Builder& b, const TensorRef& begins, const TensorRef& firsts, const Sym& count, const Sym& length);

  const Sym& count() const { return owners_.sizes[0]; }
  Sym run(const Sym& piece) const { return as_index(b_.load(owners_, {piece}), runs_); }
  Expr begin(const Sym& piece) const { return b_.load(begins_, {piece}); }

 private:
  Builder& b_;
  Sym runs_;
  TensorRef owners_, begins_;
};

// For each of `items`, the last run that begins at or before it, or 0. The int64 `begins` rise, from 0 to `items`.
TensorRef owners_of(Builder& b, const TensorRef& begins, const Sym& items);

}  // namespace tiercel
