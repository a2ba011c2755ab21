// Inlining puts a reader's indices into those of a Map. Along a chain, their size and their coefficients multiply.
#pragma once

#include "ir/scalar/expr.h"

namespace tiercel {

// What some indices bring to that.
class IndexGrowth {
 public:
  void add(const Index& coords);
  void add(const Expr& body);

  // Whether a reader's indices may go into these.
  bool admits(const IndexGrowth& reader) const;

 private:
  int64_t size_ = 1;  // of the largest
  bool divides_ = false, has_large_terms_ = false;
};

}  // namespace tiercel
