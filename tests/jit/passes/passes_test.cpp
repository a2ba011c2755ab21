#include "jit/passes/simplifying.h"
#include "runtime/interpreter/interpreter.h"
#include "tests/support.h"

namespace tiercel {
namespace {

using Kind = TraceNode::Kind;

Trace optimized(const std::string& body, DType dtype = DType::Float32) {
  Trace trace = trace_of("def f(x):\n    " + body, {tensor({4}, {}, dtype)});
  eliminate_common_subexpressions(trace);
  fold_constants(trace, evaluate_constant);
  eliminate_dead_code(trace);
  return trace;
}

int64_t count(const Trace& trace, Kind kind) {
  return std::ranges::count(trace.sequence, kind, [&](int id) { return trace.nodes[id].kind; });
}

TEST(Cse, ComputesARepeatedValueOnce) {
  EXPECT_EQ(count(optimized("return x.exp().sum() + x.exp().sum()"), Kind::Reduce), 1);
}

TEST(Cse, KeepsEqualOutputsApart) {
  const Trace trace = optimized("return x.exp(), x.exp()");
  EXPECT_NE(trace.outputs.at(0), trace.outputs.at(1));
}

TEST(Cse, DoesNotLookAcrossAWrite) {
  EXPECT_EQ(count(optimized("a = x.sum()\n    x.add_(1)\n    return a + x.sum()"), Kind::Reduce), 2);
}

TEST(Dce, DropsWhatNothingReads) { EXPECT_EQ(count(optimized("x.exp().sum()\n    return -x"), Kind::Reduce), 0); }

TEST(Dce, KeepsWritesAndChecks) {
  const Trace trace = optimized("x[x]\n    x.add_(1)", DType::Int64);
  EXPECT_EQ(count(trace, Kind::Check), 1);
  EXPECT_EQ(trace.commits.size(), 1);
}

TEST(Folding, ComputesWhatDependsOnNoInput) {
  const Trace trace = optimized("return x * arange(4).cumsum(0) + arange(5).sum()");
  EXPECT_EQ(count(trace, Kind::Scan) + count(trace, Kind::Reduce), 0);
  EXPECT_EQ(count(trace, Kind::Constant), 1);
}

TEST(Folding, DropsOnlyTheChecksThatPass) {
  EXPECT_EQ(count(optimized("return x[arange(4)]"), Kind::Check), 0);
  EXPECT_EQ(count(optimized("return x[arange(5)]"), Kind::Check), 1);
}

TEST(Folding, LeavesAConstantOutputToBeMadeOnEachCall) {
  const Trace trace = optimized("return arange(4) * 3");
  EXPECT_EQ(trace.nodes[trace.outputs.at(0)].kind, Kind::Map);
}

TEST(Folding, KeepsAnAdditionOfZeroForItsSign) {
  const Expr x = load(0, DType::Float32, {0});
  EXPECT_FALSE(same(x + 0.0, x));
  EXPECT_TRUE(same(x * 1.0, x));
}

}  // namespace
}  // namespace tiercel
