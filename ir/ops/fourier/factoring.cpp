#include "ir/ops/fourier/factoring.h"

#include <cmath>
#include <map>

namespace tiercel {
namespace {

// The radices decide how a result is rounded, so they go by the widest vectors whatever the target.
constexpr int64_t kVectorBytes = 64;
constexpr int64_t kLargestRadix = 64;
// What a step's trip through memory costs, in terms.
constexpr double kCostOfPass = 4;

class Search {
 public:
  Search(int64_t length, int64_t lanes) : length_(length), lanes_(lanes) {}

  // The steps that are left once transforms of `done` points have been made.
  const Factoring& from(int64_t done) {
    if (const auto found = best_.find(done); found != best_.end()) return found->second;
    Factoring best{{}, done == length_ ? 0 : HUGE_VAL};
    for (int64_t radix = 2; radix <= kLargestRadix; ++radix) {
      if (length_ / done % radix != 0) continue;
      const Factoring& rest = from(done * radix);
      const double cost = (static_cast<double>(radix) + kCostOfPass) * waste(done == 1 ? radix : done) + rest.cost;
      if (cost >= best.cost) continue;
      best = {rest.radices, cost};
      best.radices.insert(best.radices.begin(), radix);
    }
    return best_[done] = std::move(best);
  }

 private:
  // Of the lanes, along a run of this many elements.
  double waste(int64_t run) const {
    const int64_t vectors = (run + lanes_ - 1) / lanes_;
    return static_cast<double>(vectors * lanes_) / static_cast<double>(run);
  }

  int64_t length_, lanes_;
  std::map<int64_t, Factoring> best_;
};

}  // namespace

Factoring factor(int64_t length, DType dtype, bool is_innermost) {
  if (length == 1) return {{1}, kCostOfPass};
  return Search(length, is_innermost ? kVectorBytes / size_of(real_type(dtype)) : 1).from(1);
}

int64_t smooth_length(int64_t least, DType dtype, bool is_innermost) {
  int64_t best = 0;
  double least_cost = HUGE_VAL;
  for (int64_t length : {1, 3, 5, 7, 9, 15}) {
    while (length < least) length *= 2;
    const double cost = factor(length, dtype, is_innermost).cost * static_cast<double>(length);
    if (cost < least_cost) least_cost = cost, best = length;
  }
  return best;
}

}  // namespace tiercel
