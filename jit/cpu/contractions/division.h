// How threads share a contraction of known sizes.
#pragma once

#include <cstdint>
#include <functional>
#include <utility>

namespace tiercel {

// How many cover an extent.
constexpr int64_t blocks(int64_t extent, int64_t step) { return (extent + step - 1) / step; }

// How many blocks an axis may be cut into.
struct Cuts {
  int64_t least, most;
};

// The cuts of two axes with which the busiest thread finishes first. Each of `items` is cut alike, and `cycles` gives
// the time of the largest task.
std::pair<int64_t, int64_t> best_division(int threads, int64_t items, Cuts first, Cuts second,
                                          const std::function<double(int64_t, int64_t)>& cycles);

}  // namespace tiercel
