#include "runtime/cpu/promotion.h"

#include <algorithm>
#include <map>

#include "ir/support/short_lock.h"
#include "runtime/system/compiler_thread.h"
#include "runtime/system/threads.h"

namespace tiercel {
namespace {

void update(std::atomic<double>& estimate, double measured) {
  estimate = estimate + (measured - estimate) * policy::kLearningRate;
}

double instructions_of(const Kernel& kernel) {
  return static_cast<double>(kernel.size() + policy::kInstructionsPerKernel);
}

}  // namespace

Promotion::Estimates& Promotion::Estimates::of_process() {
  static Estimates estimates;
  return estimates;
}

struct Promotion::Progress {
  Estimates* estimates = nullptr;
  std::string function;
  std::atomic<bool> has_failed = false, is_failure_taken = false;
  std::string failure;

  void optimize(Kernel& kernel) {
    if (has_failed) return;
    try {
      const Stopwatch stopwatch;
      const Kernel::Origin origin = kernel.compile(Compiler::Llvm);
      if (origin == Kernel::Origin::Shared) return;
      update(estimates->seconds_per_instruction, stopwatch.milliseconds() / 1e3 / instructions_of(kernel));
      const bool is_new = origin == Kernel::Origin::Compiled;
      emit({.kind = Event::Kind::KernelOptimized,
            .function = function,
            .tier = Tier::Optimized,
            .count = is_new,
            .reused = !is_new,
            .lap = stopwatch.lap()});
    } catch (const std::exception& error) {
      failure = error.what();
      has_failed = true;
      emit({.kind = Event::Kind::CompileFailed, .function = function, .detail = failure});
    }
  }
};

Promotion::Promotion(const Plan& plan, std::string_view function, Estimates& estimates)
    : progress_(std::make_shared<Progress>()) {
  progress_->estimates = &estimates;
  progress_->function = function;
  std::map<const Kernel*, size_t> places;
  for (const KernelStep* step : plan.kernels()) {
    const auto [place, fresh] = places.try_emplace(step->kernel.get(), entries_.size());
    if (fresh) entries_.push_back({step->kernel});
    paces_.push_back({place->second});
  }
}

std::string Promotion::begin(std::optional<Tier> named, const CpuTarget& target, int threads, const Stopwatch& since) {
  is_settled_ = named || !target.has_baseline;
  if (target.has_baseline && named != Tier::Optimized) {
    compile(Tier::Baseline, threads, since);
  } else if (!named) {
    for (const Entry& entry : entries_) queue(entry);
    emit({.kind = Event::Kind::Promoted, .function = progress_->function, .tier = Tier::Optimized, .lap = since.lap()});
  } else {
    try {
      compile(Tier::Optimized, threads, since);
    } catch (const std::exception& error) {
      if (!target.has_baseline) throw;
      compile(Tier::Baseline, threads, since);
      const auto* own = dynamic_cast<const Error*>(&error);
      return own && own->kind() == ErrorKind::Interrupt ? "" : error.what();
    }
  }
  return {};
}

void Promotion::compile(Tier tier, int threads, const Stopwatch& since) {
  const Compiler compiler = tier == Tier::Optimized ? Compiler::Llvm : Compiler::Asmjit;
  const bool is_shared = compiler == Compiler::Asmjit && std::ssize(entries_) >= policy::kLeastKernelsForThreads;
  std::atomic<size_t> next = 0;
  std::atomic<int64_t> fresh = 0;
  std::vector<std::exception_ptr> failures(threads);
  parallel_for(is_shared ? threads : 1, threads, [&](int thread, int64_t, int64_t) {
    try {
      for (size_t i = next++; i < entries_.size(); i = next++)
        fresh += static_cast<int>(entries_[i].kernel->compile(compiler) == Kernel::Origin::Compiled);
    } catch (...) {
      failures[thread] = std::current_exception();
    }
  });
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
  highest_ = tier;
  emit({.kind = Event::Kind::Promoted,
        .function = progress_->function,
        .tier = tier,
        .count = fresh,
        .reused = std::ssize(paces_) - fresh,
        .lap = since.lap()});
}

Tier Promotion::highest() const {
  if (const Tier tier = highest_.load(std::memory_order_relaxed); tier != Tier::Interpreter) return tier;
  // On a CPU with no baseline tier, the plan has no code until the background has made all of it.
  const auto has_code = [](const Entry& entry) { return entry.kernel->function(Compiler::Llvm) != nullptr; };
  return std::ranges::all_of(entries_, has_code) ? Tier::Optimized : Tier::Interpreter;
}

int Promotion::begin_call() {
  if (is_settled_.load(std::memory_order_relaxed)) return 0;
  const int64_t call = calls_.fetch_add(1, std::memory_order_relaxed);
  if (call < policy::kCallsPerSample || !is_brief_) return 1;
  return call % policy::kCallsPerSample == 0 ? policy::kCallsPerSample : 0;
}

void Promotion::learn(std::span<const Plan::Timing> timings, int weight) {
  std::vector<Entry> bought;
  bool settles = false;
  {
    const ShortLock lock;
    double total = 0;
    for (size_t step = 0; step < timings.size(); ++step) {
      const auto [seconds, cost, tier] = timings[step];
      Pace& pace = paces_[step];
      double& best = pace.best[static_cast<size_t>(tier == Tier::Optimized)];
      best = std::min(best, seconds / static_cast<double>(std::max<int64_t>(cost, 1)));
      pace.seconds += seconds * weight;
      entries_[pace.entry].seconds += seconds * weight;
      total += seconds;
    }
    is_brief_ = total < policy::kBriefCall;
    credit_ += total * weight * policy::kExpectedFuture *
               std::max(progress_->estimates->saved_share.load(), policy::kLeastSaving);
    bought = buy_kernels();
    optimized_runs_ += static_cast<int>(std::ranges::count(timings, Tier::Baseline, &Plan::Timing::tier) == 0);
    settles = (optimized_runs_ >= policy::kSettlingRuns || progress_->has_failed) && !is_settled_.exchange(true);
    if (settles) report_saving();
  }
  for (const Entry& entry : bought) queue(entry);
}

std::vector<Promotion::Entry> Promotion::buy_kernels() {
  std::vector<Entry> bought;
  while (!entries_.empty()) {
    Entry& hottest = *std::ranges::max_element(entries_, {},
                                               [](const Entry& entry) { return entry.is_queued ? -1 : entry.seconds; });
    // One that another plan has bought is free, but not as the first: no plan skips the baseline tier by luck.
    const bool is_free = highest_ == Tier::Optimized && hottest.kernel->function(Compiler::Llvm);
    const double price = is_free ? 0 : instructions_of(*hottest.kernel) * progress_->estimates->seconds_per_instruction;
    if (hottest.is_queued || price > credit_) break;
    credit_ -= price;
    hottest.is_queued = true;
    highest_ = Tier::Optimized;
    if (!is_free) bought.push_back(hottest);
  }
  return bought;
}

void Promotion::queue(const Entry& entry) {
  compile_in_background(entry.seconds, [progress = progress_, held = std::weak_ptr(entry.kernel)] {
    if (const std::shared_ptr<Kernel> kernel = held.lock()) progress->optimize(*kernel);
  });
}

void Promotion::report_saving() {
  double before = 0;
  double after = 0;
  for (const auto& [entry, seconds, best] : paces_) {
    if (!std::isfinite(best[0] + best[1]) || best[0] == 0) continue;
    before += seconds;
    after += seconds * best[1] / best[0];
  }
  if (before > 0) update(progress_->estimates->saved_share, std::clamp(1 - after / before, 0.0, 1.0));
}

std::optional<std::string> Promotion::take_failure() {
  if (!progress_->has_failed || progress_->is_failure_taken.exchange(true)) return std::nullopt;
  return progress_->failure;
}

}  // namespace tiercel
