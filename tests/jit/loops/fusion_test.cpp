#include "jit/cpu/pipeline.h"
#include "runtime/interpreter/interpreter.h"
#include "tests/support.h"

namespace tiercel {
namespace {

CompiledTrace compiled(const std::string& body, const std::vector<bool>& frozen = {}) {
  const Value::List arguments = {tensor({8, 16, 32}), tensor({32}), tensor({5}, {}, DType::Int64)};
  return compile(trace_of("def f(x, w, i):\n    " + body, arguments), target_with(Isa::Avx2, 2), frozen,
                 evaluate_constant, [](auto&&...) {});
}

TEST(Fusion, EachOfTheseIsOneKernelWithNoIntermediateInMemory) {
  for (const char* body : {
           "return (x * w + 1).tanh().relu()",
           "return (x.transpose(0, 2) * 2).reshape(-1)[3:] + 1",
           "return (x * 0.125).masked_fill(x > 3, -inf).softmax(-1)",
           "return layer_norm(x + x.sin(), [32], w, w)",
           "return (x - w).abs().sum(2).sqrt()",
           "return (avg_pool2d(x, [3, 3], [2, 2], [1, 1]) * w[:16]).relu()",
           "return cat([x * 2, x + 1], 1).exp()",
           "return x.amax(2), x.sum(2)",
           "return gelu(linear(x, x[0], w[:16])) + x[..., :16]",
           "return (conv1d(x, x[:, :, :1], w[:8]) * w[:8, None]).relu()",
           "return scaled_dot_product_attention(x, x, x, is_causal=True)",
           "y = x.view(4, 2, 16, 32)\n    return _scaled_dot_product_flash_attention_for_cpu(y, y, y)",
           "return (x @ x.mT / 4 + x[..., :16]).softmax(-1) @ x",
       }) {
    const CompiledTrace plan = compiled(body);
    EXPECT_EQ(plan.steps.size(), 1) << body;
    EXPECT_EQ(plan.memory.slots.size(), 0) << body;
  }
}

TEST(Fusion, AttentionMayKeepANumberForEachRowUnlessItIsNeededFirst) {
  const std::string body = "s = x @ x.mT\n    m = s.amax(-1, True)\n    y = (s - m).exp() @ x\n    ";
  EXPECT_EQ(compiled(body + "return y, m.flip(1)").steps.size(), 2);
  EXPECT_GT(compiled(body + "return y + m.flip(1)").steps.size(), 2);
}

TEST(Fusion, AKernelReadsABoundedNumberOfTensors) {
  std::string body;
  for (int k = 0; k < 400; ++k) body += fmt::format("w = w + (arange(32) + {}).cumsum(0)\n    ", k);
  EXPECT_EQ(compiled(body + "return w").steps.size(), 2);
}

TEST(Fusion, AGatherFusesAfterItsCheck) {
  const CompiledTrace plan = compiled("return (x[i] * w).relu()");
  ASSERT_EQ(plan.steps.size(), 3);
  EXPECT_TRUE(std::holds_alternative<CheckStep>(plan.steps[1]));
}

TEST(MemoryPlan, AnElementwiseWriteToAnInputIsDoneInPlace) {
  const CompiledTrace plan = compiled("x.mul_(w).add_(1).relu_()");
  EXPECT_EQ(plan.steps.size(), 1);
  EXPECT_EQ(plan.memory.slots.size() + plan.memory.copies.size(), 0);
}

TEST(MemoryPlan, AWriteThatReadsOtherElementsGoesThroughTheArena) {
  EXPECT_EQ(compiled("x.add_(x.flip(0))").memory.slots.size(), 1);
}

TEST(MemoryPlan, AChainOfLayersReusesItsSlotsAndItsKernel) {
  std::string body = "m = x[0].T @ x[1]\n";
  for (int layer = 0; layer < 8; ++layer) body += "    x = (x @ m).tanh()\n";
  const CompiledTrace plan = compiled(body + "    return x");
  EXPECT_LE(plan.memory.slots.size(), 3);
  EXPECT_EQ(std::get<KernelStep>(plan.steps[2]).kernel, std::get<KernelStep>(plan.steps[7]).kernel);
}

TEST(Fusion, NarrowWeightsGetNoWideCopy) {
  for (const int64_t rows : {1, 20}) {
    const Value::List arguments = {tensor({rows, 64}, {}, DType::BFloat16), tensor({500, 64}, {}, DType::BFloat16)};
    const CompiledTrace plan = compile(trace_of("def f(x, w):\n    return linear(x, w)", arguments),
                                       target_with(Isa::Avx2, 2), {}, evaluate_constant, [](auto&&...) {});
    for (const int id : plan.trace.sequence)
      EXPECT_FALSE(plan.trace.nodes[id].dtype == DType::Float32 && plan.trace.nodes[id].numel().is(500L * 64));
  }
}

TEST(Barriers, IndependentStepsNeedNone) {
  const CompiledTrace plan = compiled("a = x @ x[0].T\n    b = x.mT @ x[1]\n    return a, b, a @ x");
  std::vector<bool> barriers;
  barriers.reserve(plan.steps.size());
  for (const auto& step : plan.steps) barriers.push_back(std::get<KernelStep>(step).needs_barrier);
  EXPECT_THAT(barriers, testing::ElementsAre(false, false, true));
}

TEST(Freezing, WorkOnWeightsAloneLeavesThePlan) {
  const std::string body = "return (x @ (w[:, None] + w).sin()) * w.softmax(0) + 1";
  EXPECT_EQ(compiled(body).steps.size(), 3);
  const CompiledTrace plan = compiled(body, {true, false});
  EXPECT_EQ(plan.steps.size(), 1);
  EXPECT_EQ(plan.preparation.outputs.size(), 2);  // the scaled weights and the bias
}

}  // namespace
}  // namespace tiercel
