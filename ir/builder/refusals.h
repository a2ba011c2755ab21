// The limits that recording meets. Past them an op is Unsupported, so a host that has it runs it.
#pragma once

#include "ir/support/error.h"
#include "ir/support/limits.h"

namespace tiercel {

inline void require_rank(size_t rank) {
  if (rank > limits::kMostDimensions)
    throw Unsupported(
        fmt::format("a tensor has at most {} dimensions, but this has {}", limits::kMostDimensions, rank));
}

// Returns the count.
inline int64_t checked_pieces(int64_t count) {
  if (count > limits::kMostItems)
    throw Unsupported(fmt::format("an op makes at most {} pieces, but this would make {}", limits::kMostItems, count));
  return count;
}

}  // namespace tiercel
