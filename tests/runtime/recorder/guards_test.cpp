// Each guard fails when it should, says why, and leaves the answer right.
#include "tests/support.h"

namespace tiercel {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class Guarded : public testing::Test {
 protected:
  void SetUp() override {
    for (int call = 0; call < 2; ++call) EXPECT_THAT(elements_of(scale_({x_, number(2.0)})), ElementsAre(2, 4, 6, 8));
    ASSERT_THAT(events_.calls, ElementsAre(Tier::Interpreter, Tier::Baseline));
  }

  // The new arguments get a variant of their own, and the old ones keep theirs.
  void expect_failure(const Value::List& arguments, const std::string& message, const std::vector<double>& result) {
    events_.calls.clear();
    for (int call = 0; call < 2; ++call) EXPECT_EQ(elements_of(scale_(arguments)), result);
    EXPECT_THAT(elements_of(scale_({x_, number(2.0)})), ElementsAre(2, 4, 6, 8));
    EXPECT_THAT(events_.guard_failures, ElementsAre(message));
    EXPECT_THAT(events_.calls, ElementsAre(Tier::Interpreter, Tier::Baseline, Tier::Baseline));
  }

  Events events_;
  Function scale_{parse("def scale(x, k):\n    return x * k")};
  Value x_ = tensor({2, 2}, {1, 2, 3, 4});
};

TEST_F(Guarded, Size) {
  expect_failure({tensor({3, 2}, {1, 2, 3, 4, 5, 6}), number(2.0)}, "x.shape[0]: expected 2, got 3",
                 {2, 4, 6, 8, 10, 12});
}

TEST_F(Guarded, Rank) { expect_failure({tensor({2}, {1, 2}), number(2.0)}, "x.ndim: expected 2, got 1", {2, 4}); }

TEST_F(Guarded, Stride) {
  expect_failure({view_of(x_, {2, 2}, {1, 2}), number(2.0)}, "x.stride(0): expected 2, got 1", {2, 6, 4, 8});
}

TEST_F(Guarded, DType) {
  expect_failure({tensor({2, 2}, {1, 2, 3, 4}, DType::Int8), number(2.0)}, "x.dtype: expected float32, got int8",
                 {2, 4, 6, 8});
}

TEST_F(Guarded, Scalar) { expect_failure({x_, number(0.5)}, "k: expected 2.0, got 0.5", {0.5, 1, 1.5, 2}); }
TEST_F(Guarded, TypeOfScalar) { expect_failure({x_, number(int64_t{2})}, "k: expected 2.0, got 2", {2, 4, 6, 8}); }
TEST_F(Guarded, TensorForScalar) {
  expect_failure({x_, x_}, "k: expected 2.0, got a float32[2, 2] tensor", {1, 4, 9, 16});
}

TEST(Guards, NameAPathInsideAList) {
  Function f(parse("def f(xs):\n    return xs[1][0] + 1"));
  const auto call = [&](int64_t n) { return elements_of(f({{Value::List{{}, {Value::List{tensor({n})}}}}})).size(); };
  const Events events;
  EXPECT_EQ(call(2), 2);
  EXPECT_EQ(call(3), 3);
  EXPECT_THAT(events.guard_failures, ElementsAre("xs[1][0].shape[0]: expected 2, got 3"));
}

TEST(Guards, WhatHasChangedOnceBecomesAnArgument) {
  Function f(parse("def f(x, k):\n    return (x * k).sum()"));
  const Events events;
  for (int64_t n = 2; n < 40; ++n) {
    const double k = 0.25 * static_cast<double>(n);
    EXPECT_THAT(elements_of(f({tensor({n, 2}, std::vector(2 * n, 1.0)), number(k)})),
                ElementsAre(2.0 * static_cast<double>(n) * k));
  }
  EXPECT_EQ(events.recordings, 2);
}

TEST(Guards, ASymbolicSizeKeepsTheBranchesThatItTook) {
  Function f(parse("def f(x: float32[n]):\n    return x[:5] * 1"));
  const Events events;
  for (const int64_t n : {8, 9, 3}) EXPECT_EQ(elements_of(f({tensor({n})})).size(), std::min<int64_t>(n, 5));
  EXPECT_THAT(events.guard_failures, ElementsAre(HasSubstr("5 <= x.shape[0]")));
}

TEST(Guards, InputsThatBeginToOverlap) {
  Function f(parse("def f(a, b):\n    a.add_(10)\n    return b * 2"));
  for (int call = 0; call < 2; ++call) f({tensor({2}), tensor({2})});
  const Events events;
  for (int call = 0; call < 2; ++call) {
    const Value pool = tensor({3}, {1, 2, 3});
    EXPECT_THAT(elements_of(f({view_of(pool, {2}, {1}), view_of(pool, {2}, {1}, 1)})), ElementsAre(24, 6));
    EXPECT_THAT(elements_of(pool), ElementsAre(11, 12, 3));
  }
  EXPECT_THAT(events.guard_failures,
              ElementsAre("a: expected memory of its own, got memory shared with another input"));
  EXPECT_EQ(events.calls.back(), Tier::Baseline);
}

TEST(Guards, PastTheCapACallStillSucceeds) {
  Function f(parse("def f(x):\n    return x.sum()"), {.max_variants = 2});
  const Events events;
  for (size_t rank = 0; rank < 5; ++rank) {
    for (int call = 0; call < 2; ++call) EXPECT_THAT(elements_of(f({tensor(Dims(rank, 1), {7})})), ElementsAre(7));
  }
  EXPECT_EQ(events.promotions, 2);
}

TEST(History, ForgetsOnlyThePathsThatItNoLongerSees) {
  History history;
  for (int key = 0; key < 1000; ++key) {
    history.begin_recording();
    EXPECT_FALSE(history.observe(fmt::format("cache[{}]", key), key).symbolic);
    EXPECT_EQ(history.observe("n", std::min(key, 1)).symbolic, key > 0);
  }
  EXPECT_LT(history.size(), 100);
}

}  // namespace
}  // namespace tiercel
