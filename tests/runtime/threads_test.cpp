#include "runtime/system/threads.h"

#include <filesystem>
#include <fstream>
#include <thread>

#include "runtime/profile/report.h"
#include "runtime/system/compiler_thread.h"
#include "tests/support.h"

namespace tiercel {
namespace {

using testing::Each;

// Each rank needs a variant of its own.
Value ones_of_rank(size_t rank) {
  Dims sizes(rank, 1);
  sizes.back() = 300;
  return tensor(sizes, std::vector(300, 1.0));
}

TEST(Eviction, AVariantThatHasFallenOutOfUseMakesWayForAHotOne) {
  Function f(parse("def f(x):\n    return x + 1"), {.tier = Tier::Baseline, .max_variants = 2});
  f({ones_of_rank(1)});
  f({ones_of_rank(2)});
  const Events events;
  for (int miss = 0; miss <= policy::kMissesBeforeEviction; ++miss) {
    f({ones_of_rank(1)});
    f({ones_of_rank(3)});
    ASSERT_EQ(events.calls.back(), Tier::Interpreter);
  }
  for (const size_t rank : {1, 3, 2}) f({ones_of_rank(rank)});
  EXPECT_THAT(std::span(events.calls).last(3), testing::ElementsAre(Tier::Baseline, Tier::Baseline, Tier::Interpreter));
}

class EightThreads : public testing::TestWithParam<std::optional<Tier>> {};

TEST_P(EightThreads, CallWhileVariantsArePromotedFailTheirGuardsAndAreEvicted) {
  constexpr int kRounds = 6, kCalls = 150;
  Function f(parse("def f(x, total):\n    total += 1\n    return (x * 3).cumsum(-1) - arange(300) * 3"),
             {.tier = GetParam(), .max_variants = 2});
  const Events events;
  for (size_t round = 0; round < kRounds; ++round) {
    std::array<std::jthread, 8> threads;
    for (size_t number = 0; std::jthread & thread : threads) {
      thread = std::jthread([&, own = number++] {
        const Value total = tensor({}, {0});
        // The threads move on to new ranks at different times.
        for (size_t call = 0; call < kCalls; ++call) {
          ASSERT_THAT(elements_of(f({ones_of_rank(1 + round + (call > 20 * own ? 1 : 0)), total})), Each(3));
          ASSERT_TRUE(call % 50 != own || !variants_of(f).empty());
        }
        EXPECT_THAT(elements_of(total), Each(kCalls));
      });
    }
  }
  wait_for_compilations();
  EXPECT_GT(events.promotions, 2) << "more than fit at once";
  EXPECT_FALSE(events.guard_failures.empty());
}

INSTANTIATE_TEST_SUITE_P(Each, EightThreads, testing::Values(std::nullopt, Tier::Optimized));

int quota_of(const std::map<std::string, std::string>& files) {
  std::string root = std::filesystem::temp_directory_path() / "tiercel-XXXXXX";
  EXPECT_NE(mkdtemp(root.data()), nullptr);
  for (const auto& [path, contents] : files) {
    create_directories(std::filesystem::path(root + path).parent_path());
    std::ofstream(root + path) << contents << '\n';
  }
  const int quota = cpu_quota(root);
  std::filesystem::remove_all(root);
  return quota;
}

TEST(ThreadCount, FollowsTheTightestQuotaOfAContainer) {
  const std::string own = "/proc/self/cgroup", top = "/sys/fs/cgroup/";
  EXPECT_EQ(quota_of({}), INT32_MAX);
  EXPECT_EQ(quota_of({{own, "0::/"}, {top + "cpu.max", "max 100000"}}), INT32_MAX);
  EXPECT_EQ(quota_of({{own, "0::/"}, {top + "cpu.max", "50000 100000"}}), 1);
  EXPECT_EQ(quota_of({{own, "0::/a/b"}, {top + "a/cpu.max", "350000 100000"}, {top + "a/b/cpu.max", "800000 100000"}}),
            3);
  const auto in_version_1 = [&](const char* quota) {
    return quota_of({{own, "5:cpuset:/x\n4:cpuacct,cpu:/docker/1f"},
                     {top + "cpu/cpu.cfs_quota_us", quota},
                     {top + "cpu/cpu.cfs_period_us", "50000"}});
  };
  EXPECT_EQ(in_version_1("200000"), 4);
  EXPECT_EQ(in_version_1("-1"), INT32_MAX);
}

}  // namespace
}  // namespace tiercel
