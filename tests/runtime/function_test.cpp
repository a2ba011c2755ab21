#include "tests/support.h"

namespace tiercel {
namespace {

using testing::ElementsAre;

TEST(Function, AWriteLandsOncePerCallOnEachTier) {
  Function f(parse("def f(x):\n    x[1:] += 1\n    return x"));
  const Value x = tensor({3}, {0, 0, 0});
  const Events events;
  for (int call = 1; call <= 3; ++call) {
    EXPECT_EQ(*f({x}).tensor(), *x.tensor());
    EXPECT_THAT(elements_of(x), ElementsAre(0, call, call));
  }
  EXPECT_THAT(events.calls, ElementsAre(Tier::Interpreter, Tier::Baseline, Tier::Baseline));
}

TEST(Function, TheNumberInAnInputIsAnArgument) {
  Function f(parse("def f(x, k):\n    return (x + 1) * k.item()"));
  const Events events;
  for (const double k : {0.5, 3.0, -1.0})
    EXPECT_THAT(elements_of(f({tensor({1}, {1}), tensor({}, {k})})), ElementsAre(2 * k));
  EXPECT_EQ(events.recordings, 1);
}

TEST(Function, TheNumberInAWrittenInputIsReadAfterTheWrite) {
  Function f(parse("def f(n):\n    n.add_(1)\n    return ones([n.item()])"));
  const Value n = tensor({}, {1}, DType::Int64);
  for (size_t size = 2; size < 6; ++size) EXPECT_EQ(elements_of(f({n})).size(), size);
}

TEST(Function, AnErrorNamesTheOpAndTheCause) {
  Function f(parse("def f(a, b):\n    return add(a, b)"));
  EXPECT_EQ(error_of([&] { f({tensor({2, 3}), tensor({4})}); }),
            "line 2: aten.add.Tensor: sizes [2, 3] and [4] do not broadcast: they differ at dimension 1");
  EXPECT_EQ(error_of([&] { f({tensor({2})}); }), "f takes 2 arguments, but got 1");
  EXPECT_THAT(elements_of(f({tensor({1}, {1}), tensor({1}, {2})})), ElementsAre(3));
}

TEST(Function, WithNoHostAMissingOpIsAnError) {
  Function f(parse("def f(x):\n    return aten.linalg_matrix_exp.default(x)"));
  EXPECT_EQ(error_of([&] { f({tensor({2, 2})}); }),
            "line 2: aten.linalg_matrix_exp.default: Tiercel does not have this op");
}

TEST(Function, ALoopAtItsVeryStartCanBeInterrupted) {
  struct Impatient : Host {
    void poll() override { fail(ErrorKind::Interrupt, "interrupted"); }
  } host;
  Function function(parse("def f(n: int):\n while n > 0: n -= 1\n return n"));
  EXPECT_EQ(error_of([&] { function({number(int64_t{1} << 62)}, host); }), "interrupted");
}

}  // namespace
}  // namespace tiercel
