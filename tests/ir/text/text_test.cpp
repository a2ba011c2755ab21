#include "ir/ops/op_nodes.h"
#include "ir/text/printer.h"
#include "tests/support.h"

namespace tiercel {
namespace {

using testing::HasSubstr;

TEST(Text, ThePrinterWritesOneOpALine) {
  EXPECT_EQ(to_string(parse("def f(x: float32[n, 3], k: float):\n    return relu(x * k).sum(1, keepdim=True)\n")),
            "def f(x: float32[n, 3], k: float):\n"
            "    v0 = operator.mul(x, k)\n"
            "    v1 = aten.relu.default(v0)\n"
            "    v2 = aten.sum.dim_IntList(v1, 1, keepdim=True)\n"
            "    return v2\n");
}

TEST(Text, WhatIsPrintedParsesBackToTheSameGraph) {
  const std::string printed = to_string(parse(R"(
def f(v0: int64[()], x, n: int):  # v0 is also what the printer calls its first value
    a, b = x.chunk(2)
    x[1:, None, ::2] += -a ** 2 // n
    y = gelu(b.to(bfloat16), approximate="ta\"nh").clamp(-inf, nan)
    return y.contiguous(memory_format=channels_last), [x.view(-1, 2), 1e-300, -0.0, v0 >= x.shape[0]]
)"));
  EXPECT_EQ(to_string(parse(printed)), printed);
}

TEST(Text, LineEndingsTabsAndAByteOrderMarkChangeNothing) {
  EXPECT_EQ(to_string(parse("\xEF\xBB\xBF"
                            "def f(x):\r\n\ty = (x +\r\n  1)\r\n\r\n\treturn y")),
            to_string(parse("def f(x):\n    y = x + 1\n    return y\n")));
}

TEST(Text, AnErrorGivesItsPlaceAndCause) {
  const auto error = [](const std::string& body) { return error_of([&] { parse("def f(x):\n    " + body); }); };
  EXPECT_EQ(error("return x + y"), "line 2, column 16: 'y' is not defined");
  EXPECT_EQ(error("return rellu(x)"), "line 2, column 12: there is no op named 'rellu'");
  EXPECT_THAT(error("return relu(x, 1)"), HasSubstr("takes at most 1 positional arguments"));
  EXPECT_THAT(error("return [i for i in x]"), HasSubstr("there are no comprehensions"));
  EXPECT_THAT(error("return (x"), HasSubstr("expected ')'"));
  EXPECT_THAT(error("return 99999999999999999999"), HasSubstr("fits 64 bits"));
  EXPECT_THAT(error("return " + std::string(100000, '(')), HasSubstr("nest more than"));
}

TEST(Verifier, RejectsAValueThatIsReadBeforeItIsDefined) {
  Graph graph{.parameters = {{"x"}}};
  add_op(graph, {"aten.relu.default", {{Register{1}}}});
  EXPECT_EQ(error_of([&] { verify(graph); }), "aten.relu.default reads value 1 before it is defined");
}

TEST(Verifier, RejectsArgumentsThatDoNotFitTheSchema) {
  Graph graph{.parameters = {{"x"}}};
  add_op(graph, {"aten.softmax.int", {{Register{0}}}});
  EXPECT_EQ(error_of([&] { verify(graph); }), "aten.softmax.int: argument 'dim' is missing");
}

}  // namespace
}  // namespace tiercel
