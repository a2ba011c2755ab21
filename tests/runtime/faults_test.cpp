// The linker sends the program's own calls of `operator new` through here.
#include "runtime/system/compiler_thread.h"
#include "tests/support.h"

namespace {

// The allocation at which it reaches 0 fails.
thread_local int64_t countdown = -1;

}  // namespace

void* real_new(size_t bytes) asm("__real__Znwm");
void* failing_new(size_t bytes) asm("__wrap__Znwm");
void* failing_new(size_t bytes) { return countdown-- == 0 ? throw std::bad_alloc() : real_new(bytes); }

namespace tiercel {
namespace {

using testing::Each;

class QuietHost : public Host {
 public:
  void warn(const std::string& message) override { warnings.push_back(message); }
  std::vector<std::string> warnings;
};

const char* const kProgram =
    "def f(x, ids):\n    y = (x @ x)[ids].softmax(1).sort()[0]\n    return (y * 4).sum(1) + x.amax()";

// Gives whether that many allocations were made.
bool survives_failure_at(int64_t allocation, const Graph& graph) {
  const Value::List arguments = {tensor({4, 4}, std::vector(16, 1.0)), tensor({2}, {3, 0}, DType::Int64)};
  QuietHost host;
  Function f(graph, {.tier = Tier::Baseline});
  int64_t left = allocation;
  for (int call = 0; call < 4; ++call) {
    std::optional<Value> result;
    countdown = call < 3 ? left : -1;
    try {
      result = f(arguments, host);
    } catch (const std::bad_alloc&) {
      EXPECT_LT(countdown, 0);
    }
    left = std::exchange(countdown, -1);
    EXPECT_TRUE(result || call < 3);
    EXPECT_THAT(result ? elements_of(*result) : std::vector<double>(), Each(5)) << "allocation " << allocation;
    if (call == 2 && left >= 0) return false;
  }
  EXPECT_THAT(host.warnings, Each(testing::EndsWith("out of memory")));
  return true;
}

TEST(NoMemory, AnyAllocationMayFailAndTheNextCallWorks) {
  constexpr int64_t kStep = 23;
  const Graph graph = parse(kProgram);
  survives_failure_at(INT32_MAX, graph);  // which makes whatever is made only once
  int64_t allocation = 0;
  while (survives_failure_at(allocation, graph)) allocation += std::min(1 + allocation / 100, kStep);
  EXPECT_GT(allocation, 1000);
}

TEST(NoMemory, ACompilationIsTriedAgainLater) {
  struct Starving : QuietHost {
    void run_detached(const std::function<void()>& work) override {
      countdown = is_starved ? 0 : -1;
      work();
      countdown = -1;
    }
    bool is_starved = true;
  } host;
  Function f(parse("def f(x):\n    return x + 1"), {.tier = Tier::Baseline});
  const Events events;
  for (int call = 0; call < 3 * policy::kCallsBeforeRetry; ++call) f({tensor({2})}, host);
  EXPECT_THAT(events.calls, Each(Tier::Interpreter));
  host.is_starved = false;
  for (int call = 0; call < 4 * policy::kCallsBeforeRetry; ++call) f({tensor({2})}, host);
  EXPECT_EQ(events.calls.back(), Tier::Baseline);
  EXPECT_EQ(host.warnings, std::vector<std::string>{stays_on(Tier::Interpreter, "f", "out of memory")});
}

}  // namespace
}  // namespace tiercel
