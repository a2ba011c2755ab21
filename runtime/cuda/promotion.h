// Takes a variant's trace to the cuda tier: in the background while the host's own kernels stand in, or else at once.
#pragma once

#include "runtime/cuda/plan.h"
#include "runtime/options.h"

namespace tiercel::cuda {

class Promotion {
 public:
  // All three must outlive it.
  Promotion(const Trace& trace, std::string_view function, const Options& options)
      : trace_(trace), function_(function), options_(options) {}
  ~Promotion();
  Promotion(const Promotion&) = delete;
  Promotion& operator=(const Promotion&) = delete;

  // Whether this call is to run the plan. If there is no host to lean on it must, and so a failure is raised.
  bool advance(Host& host, bool is_hot);
  // Null until it is ready.
  const Plan* plan() const { return ready_.load(std::memory_order_acquire); }

 private:
  void prepare(Host& host, bool waits);
  void compile_now(int threads);
  void compile_later();

  const Trace& trace_;
  std::string_view function_;
  const Options& options_;
  std::mutex mutex_;
  std::unique_ptr<Plan> plan_;
  int64_t compiled_here_ = 0;
  std::atomic<const Plan*> ready_ = nullptr;
  std::atomic<bool> has_failed_ = false, was_captured_ = false;
};

}  // namespace tiercel::cuda
