// Decides when a plan's kernels are worth compiling with LLVM, from the times of its runs.
//
// A plan earns credit: its running time, times how much longer it is expected to run, times the share that LLVM has
// saved on earlier plans. The credit buys kernels, hottest first, at the price that LLVM has taken on earlier kernels.
#pragma once

#include <atomic>
#include <cmath>
#include <optional>

#include "runtime/plan.h"

namespace tiercel {

class Promotion {
 public:
  Promotion(const Plan& plan, std::string_view function);

  struct Compiled {
    int64_t fresh = 0, reused = 0;
  };

  // Compiles every kernel for a tier, and returns when that is done.
  Compiled compile(Tier tier, int threads);
  // Queues every kernel, for a CPU that has no baseline tier.
  void start_all();
  bool is_optimized() const;
  bool has_bought() const { return has_bought_.load(std::memory_order_relaxed); }

  // The weight of this call's timings, or 0 if it need not be timed.
  int begin_call();
  void learn(std::span<const Plan::Timing> timings, int weight);
  // Why the background compilation failed, once.
  std::optional<std::string> take_failure();

 private:
  // Shared with the jobs, which may outlive the plan.
  struct Progress;
  struct Entry {
    std::shared_ptr<Kernel> kernel;
    double seconds = 0;
    bool is_queued = false;
  };
  struct Pace {
    size_t entry;
    double seconds = 0;
    std::array<double, 2> best = {HUGE_VAL, HUGE_VAL};  // seconds per unit of cost, on the two compiled tiers
  };

  std::vector<Entry> buy_kernels();
  void queue(const Entry& entry);
  void report_saving();

  std::shared_ptr<Progress> progress_;
  std::vector<Entry> entries_;  // the distinct kernels
  std::vector<Pace> paces_;     // by step
  std::atomic<int64_t> calls_ = 0;
  std::atomic<bool> is_settled_ = false, is_brief_ = false, has_bought_ = false;
  double credit_ = 0;
  int optimized_runs_ = 0;
};

}  // namespace tiercel
