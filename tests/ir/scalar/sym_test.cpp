#include "ir/scalar/sym.h"

#include <gmock/gmock.h>

#include <random>

#include "ir/scalar/bounds.h"
#include "ir/scalar/condition.h"
#include "ir/scalar/rewrite.h"
#include "ir/support/error.h"

namespace tiercel {
namespace {

TEST(Sym, CoordinatesAddBackUpToTheirIndex) {
  const Sym width = Sym::symbol(0, 7, true);
  const Sym i = Sym::var(0, width * 5);
  EXPECT_TRUE(same(i / width * width + i % width, i));
  EXPECT_TRUE(same((Sym::var(1, 5) * width + Sym::var(2, width)) / width, Sym::var(1, 5)));
}

TEST(Sym, OverflowIsAnError) { EXPECT_THROW(Sym(INT64_MAX) * 2, Error); }

TEST(Sym, BranchingRecordsOnlyWhatCouldChange) {
  const Assumptions assumptions;
  const Sym n = Sym::symbol(0, 10, true);
  EXPECT_TRUE(n >= 1);
  EXPECT_TRUE(n * n >= n);
  EXPECT_TRUE(assumptions.conditions().empty());
  EXPECT_FALSE(n > 16);
  ASSERT_EQ(assumptions.conditions().size(), 1);
  EXPECT_TRUE(assumptions.conditions()[0].holds(std::vector<int64_t>{16}));
  EXPECT_FALSE(assumptions.conditions()[0].holds(std::vector<int64_t>{17}));
}

// An expression, and its value by plain arithmetic.
struct Sample {
  Sym sym;
  int64_t value;
};

Sample random_sample(std::mt19937& random, const std::vector<Sample>& leaves, int depth) {
  if (depth == 0) return leaves[random() % leaves.size()];
  const Sample a = random_sample(random, leaves, depth - 1);
  const Sample b = random_sample(random, leaves, static_cast<int>(random() % depth));
  const auto k = static_cast<int64_t>(random() % 8 + 1);
  const Sample divisor = random() % 3 ? Sample{k, k} : leaves.front();
  const int64_t rest = (a.value % divisor.value + divisor.value) % divisor.value;
  switch (random() % 7) {
    case 0: return {a.sym + b.sym, a.value + b.value};
    case 1: return {a.sym - b.sym, a.value - b.value};
    case 2: return {a.sym * divisor.sym + b.sym, a.value * divisor.value + b.value};
    case 3: return {a.sym / divisor.sym, (a.value - rest) / divisor.value};
    case 4: return {a.sym % divisor.sym, rest};
    case 5: return {min(a.sym, b.sym), std::min(a.value, b.value)};
    default: return {max(a.sym - k, b.sym), std::max(a.value - k, b.value)};
  }
}

TEST(Sym, SimplificationsAndBoundsAgreeWithArithmetic) {
  std::mt19937 random(1);
  for (int round = 0; round < 5000; ++round) {
    const auto below = [&](int64_t bound) { return static_cast<int64_t>(random() % bound); };
    const std::vector<int64_t> symbols = {below(9) + 2, below(21) - 10};
    const Sym size = Sym::symbol(0, 4, true);
    const std::vector<Sample> leaves = {{size, symbols[0]},
                                        {Sym::symbol(1, 0, false), symbols[1]},
                                        {Sym::var(0, 6), below(6)},
                                        {Sym::var(1, size), below(symbols[0])},
                                        {3, 3}};
    const auto [sym, value] = random_sample(random, leaves, 4);
    Rewriter bind;
    bind.symbols = symbols;
    bind.vars = {{0, leaves[2].value}, {1, leaves[3].value}};
    ASSERT_TRUE(bind(sym).is(value)) << to_string(sym);
    ASSERT_LE(interval_of(sym).low, value) << to_string(sym);
    ASSERT_GE(interval_of(sym).high, value) << to_string(sym);
    ASSERT_TRUE(value >= 0 || !provably_nonnegative(sym)) << to_string(sym);
    ASSERT_GE(upper_bound(sym).value_or(value).evaluate(symbols), value) << to_string(sym);
  }
}

}  // namespace
}  // namespace tiercel
