// Sizes, strides, dimensions and counts at the ends of their ranges give the right value or a clear error.
#include "tests/support.h"

namespace tiercel {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

Graph returning(const std::string& expression) {
  return parse("def f(x):\n most = 9223372036854775807\n least = -most - 1\n return " + expression);
}

// On the interpreter and then compiled, where x is [[1, 2], [3, 4]].
void expect_elements(const std::string& expression, const std::vector<double>& expected) {
  Function function(returning(expression), {.tier = Tier::Baseline});
  for (int call = 0; call < 2; ++call)
    EXPECT_EQ(elements_of(function({tensor({2, 2}, {1, 2, 3, 4})})), expected) << expression;
}

void expect_error(const std::string& expression, const std::string& message) {
  EXPECT_THAT(error_of([&] { Function(returning(expression))({tensor({2, 2})}); }), HasSubstr(message)) << expression;
}

TEST(AbsurdArguments, ACountThatOverflowsIsAnError) {
  expect_error("x.expand(most, 2, 2)", "overflows 64 bits");
  expect_error("x.as_strided((1,), (most,))[1:]", "overflows 64 bits");
  expect_error("x.diag_embed(least)", "overflows 64 bits");
  expect_error("conv1d(x[None], x[None], padding=most)", "a padding of 2**31 or more");
}

TEST(AbsurdArguments, WhatIsMissingOrMisshapenIsAnError) {
  expect_error("lstm_cell(x[0], (x[0], x[0]), x[0], x[0])", "do not hold 4 gates");
  expect_error("conv_transpose1d(x[None], x[:, None], output_padding=-1)", "output_padding must be");
  expect_error("_adaptive_avg_pool2d_backward(x[None, :0], x[None])", "cannot be empty");
  expect_error("nll_loss_backward(x[0, 0], x, zeros(2, dtype=int64), None, 1, -1, x[0, 0].to(int8))", "int8");
  expect_error("range()", "range");
  for (const std::string scalars :
       {"x[:0], x, x[0].to(int64) * 0, None, 1, -1, x[0, 0]", "x[0, 0], x, x[0].to(int64) * 0, None, 1, -1, x[:0]"})
    expect_error("nll_loss_backward(" + scalars + ")", "is invalid for 0 elements");
}

TEST(AbsurdArguments, AnOpCannotUnrollWithoutEnd) {
  expect_error("x[0, :1].expand(2147483647).diff(most)", "at most 1048576");
}

TEST(AbsurdArguments, AListOfIndicesMayBeLong) {
  expect_elements("arange(99)[list(range(98, 30, -1))][30::18]", {68, 50, 32});
  expect_elements("x[[0, 1] * 20000].sum()", {200000});
}

TEST(AbsurdArguments, AStepMayBeLongerThanTheTensor) { expect_elements("x.split(most)[0]", {1, 2, 3, 4}); }

TEST(AbsurdArguments, ACallThatItsGuardsLetThroughCannotOverflow) {
  Function function(parse("def f(n: int): return ones(n)"), {.tier = Tier::Baseline});
  for (int call = 0; call < 2; ++call) EXPECT_THAT(elements_of(function({number(int64_t{2})})), ElementsAre(1, 1));
  EXPECT_THAT(error_of([&] { function({number(int64_t{1} << 62)}); }), HasSubstr("size overflows"));
}

}  // namespace
}  // namespace tiercel
