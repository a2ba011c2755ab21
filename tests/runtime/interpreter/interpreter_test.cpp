#include "runtime/interpreter/interpreter.h"

#include "tests/support.h"

namespace tiercel {
namespace {

using testing::HasSubstr;

// The error from `expression` of a 4 x 4 tensor, in a trace that has been told that it has an element too few.
std::string error_with_short_input(const std::string& expression) {
  const Value x = tensor({4, 4}), out = tensor({4, 4});
  Trace trace = trace_of("def f(x): return " + expression, {x});
  const std::array inputs = {(*x.tensor())->data}, outputs = {(*out.tensor())->data};
  const Launch launch{.inputs = inputs, .outputs = outputs};
  interpret(trace, launch);
  std::ranges::find(trace.nodes, TraceNode::Kind::Input, &TraceNode::kind)->sizes = {15};
  return error_of([&] { interpret(trace, launch); });
}

TEST(Interpreter, StopsAtAReadOutsideATensor) {
  for (const char* expression : {"x + 1", "x.flip(0)", "x.sum(0)", "x.cumsum(1)", "x[3, 3].expand(4) + 1",
                                 "constant_pad_nd(x[3], (1, 1))", "x @ x"})
    EXPECT_THAT(error_with_short_input(expression), HasSubstr("reaches outside a tensor")) << expression;
}

}  // namespace
}  // namespace tiercel
