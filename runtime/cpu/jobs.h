// How threads share a run of kernels.
#pragma once

#include <span>

#include "jit/kernel/kernel_ir.h"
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

struct ThreadScratch {
  std::byte* start;
  size_t per_thread;
};

// Once `stop` is raised, what is left is skipped.
void run_jobs(std::span<const Job> jobs, const ThreadScratch& scratch, int threads, StopSignal stop);

}  // namespace tiercel
