#include "runtime/cpu/promotion.h"

#include "runtime/system/compiler_thread.h"
#include "tests/support.h"

namespace tiercel {
namespace {

constexpr int kPatience = 10'000;

// The times are given, so nothing here depends on a clock or on other tests.
int calls_before_llvm(double seconds_per_call, double seconds_per_instruction = policy::kAssumedSecondsPerInstruction) {
  const CpuTarget target = host_target(1);
  const Plan plan(trace_of("def f(x):\n    return x * 3 - 1", {tensor({64})}), target, {}, "f");
  Promotion::Estimates estimates{.seconds_per_instruction = seconds_per_instruction};
  Promotion promotion(plan, "f", estimates);
  promotion.begin(std::nullopt, target, 1, Stopwatch());
  const std::vector<Plan::Timing> timings(plan.kernels().size(), {seconds_per_call, 1, Tier::Baseline});
  int calls = 0;
  for (; calls < kPatience && promotion.highest() == Tier::Baseline; ++calls) promotion.learn(timings, 1);
  wait_for_compilations();
  return calls;
}

TEST(Promotion, LeavesAColdPlanOnTheBaselineTier) { EXPECT_EQ(calls_before_llvm(1e-8), kPatience); }

TEST(Promotion, RunsEvenALongCallOnceOnTheBaselineTier) { EXPECT_EQ(calls_before_llvm(10), 1); }

TEST(Promotion, BuysAKernelSoonerIfItIsHotterOrCheaperToCompile) {
  const int calls = calls_before_llvm(1e-5);
  EXPECT_THAT(calls, testing::AllOf(testing::Gt(100), testing::Lt(kPatience)));
  EXPECT_NEAR(calls_before_llvm(1e-4), calls / 10.0, 1);
  EXPECT_NEAR(calls_before_llvm(1e-5, policy::kAssumedSecondsPerInstruction / 2), calls / 2.0, 1);
}

}  // namespace
}  // namespace tiercel
