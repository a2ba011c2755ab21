// How threads share a run of kernels.
#pragma once

#include <span>

#include "jit/kernel/kernel_ir.h"
#include "jit/policy.h"
#include "runtime/system/interruption.h"

namespace tiercel {

// A kernel with one call's arguments. Nothing about running it can throw.
struct Job {
  KernelFunction function;
  const int64_t* arguments;
  int64_t tasks;
  bool is_parallel, needs_barrier, is_long;
  // A zero for each thread, or null if the job is too brief for one thread to help another.
  uint8_t* pieces_taken;
  double* seconds;  // to be filled in, or null
};

inline bool is_parallel(int64_t tasks, int64_t cost, int threads) {
  return threads > 1 && tasks > 1 && cost >= policy::kLeastParallelCost;
}

// Where threads must meet. What is not parallel runs on the first, so a run of such jobs needs no barrier inside it.
class Barriers {
 public:
  void owe() { is_owed_ = true; }

  // Whether they meet before the next job.
  bool precede(bool needs_barrier, bool is_parallel) {
    is_owed_ = is_owed_ || (needs_barrier && has_begun_);
    const bool meets = is_owed_ && (is_parallel || others_are_busy_);
    is_owed_ = is_owed_ && !meets;
    others_are_busy_ = is_parallel || (others_are_busy_ && !meets);
    has_begun_ = true;
    return meets;
  }

 private:
  bool has_begun_ = false, is_owed_ = false, others_are_busy_ = false;
};

struct ThreadScratch {
  std::byte* start;
  size_t per_thread;
};

// Once `stop` is raised, what is left is skipped.
void run_jobs(std::span<const Job> jobs, const ThreadScratch& scratch, int threads, StopSignal stop);

}  // namespace tiercel
