#include "jit/cpu/contractions/division.h"

#include <algorithm>
#include <cmath>

#include "jit/policy.h"

namespace tiercel {

std::pair<int64_t, int64_t> best_division(int threads, int64_t items, Cuts first, Cuts second,
                                          const std::function<double(int64_t, int64_t)>& cycles) {
  // Past one more block for each thread, the remainders only repeat.
  const auto last_of = [&](Cuts cuts) { return std::min(cuts.most, cuts.least + threads - 1); };
  std::pair best{first.least, second.least};
  double least = HUGE_VAL;
  for (int64_t a = first.least; a <= last_of(first); ++a) {
    for (int64_t b = second.least; b <= last_of(second); ++b) {
      const int64_t turns = blocks(items * a * b, threads);
      const double time = static_cast<double>(turns) * (cycles(a, b) + policy::kTaskCycles);
      if (time < least) least = time, best = {a, b};
    }
  }
  return best;
}

}  // namespace tiercel
