// Decides when a plan's kernels are worth compiling with LLVM, from the times of its runs.
//
// A plan earns credit: its running time, times how much longer it is expected to run, times the share that LLVM has
// saved on earlier plans. The credit buys kernels, hottest first, at the price that LLVM has taken on earlier kernels.
#pragma once

#include <atomic>
#include <cmath>
#include <optional>

#include "ir/support/stopwatch.h"
#include "jit/policy.h"
#include "runtime/cpu/plan.h"

namespace tiercel {

class Promotion {
 public:
  // What earlier compilations have shown. Each measurement moves an estimate part of the way.
  struct Estimates {
    std::atomic<double> seconds_per_instruction = policy::kAssumedSecondsPerInstruction;
    std::atomic<double> saved_share = policy::kAssumedSaving;

    static Estimates& of_process();
  };

  // The estimates must outlive the compilations that it starts.
  Promotion(const Plan& plan, std::string_view function, Estimates& estimates = Estimates::of_process());

  // Gives the kernels their first code: that of the named tier, or else the quickest to make. If it had to take the
  // tier below, it returns why.
  std::string begin(std::optional<Tier> named, const CpuTarget& target, int threads, const Stopwatch& since);
  // That a call may now run on.
  Tier highest() const;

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

  void compile(Tier tier, int threads, const Stopwatch& since);
  std::vector<Entry> buy_kernels();
  void queue(const Entry& entry);
  void report_saving();

  std::shared_ptr<Progress> progress_;
  std::vector<Entry> entries_;  // the distinct kernels
  std::vector<Pace> paces_;     // by step
  std::atomic<int64_t> calls_ = 0;
  std::atomic<bool> is_settled_ = false, is_brief_ = false;
  std::atomic<Tier> highest_ = Tier::Interpreter;
  double credit_ = 0;
  int optimized_runs_ = 0;
};

}  // namespace tiercel
