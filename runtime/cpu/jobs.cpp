#include "runtime/cpu/jobs.h"

#include <omp.h>

#include <algorithm>
#include <atomic>

#include "ir/support/stopwatch.h"
#include "jit/policy.h"

namespace tiercel {
namespace {

// Each thread has a share of the tasks, which keeps its data in its own cache from job to job. Cores are not always
// equally fast, so one that has finished takes pieces of the others' shares.
void run_share(const Job& job, std::byte* scratch, int thread, int sharers, StopSignal stop) {
  const auto run = [&](int64_t first, int64_t last) {
    stop.run(first, last, job.is_long,
             [&](int64_t begin, int64_t end) { job.function(job.arguments, begin, end, scratch); });
  };
  if (sharers == 1) return run(0, job.tasks);
  // The first thread's share is the largest, so its time is the job's.
  const auto edge = [&](int64_t share) { return (job.tasks * share + sharers - 1) / sharers; };
  if (!job.pieces_taken) return run(edge(thread), edge(thread + 1));
  for (int turn = 0; turn < std::min(sharers, policy::kMostSharesHelped + 1); ++turn) {
    const int owner = (thread + turn) % sharers;
    const int64_t begin = edge(owner);
    const int64_t tasks = edge(owner + 1) - begin;
    const int64_t pieces = std::min(tasks, policy::kPiecesPerShare);
    const std::atomic_ref taken(job.pieces_taken[owner]);
    for (int64_t piece = 0; (piece = taken.fetch_add(1, std::memory_order_relaxed)) < pieces;)
      run(begin + tasks * piece / pieces, begin + tasks * (piece + 1) / pieces);
  }
}

// One thread's part.
void run_part(std::span<const Job> jobs, const ThreadScratch& scratch, int thread, int threads, StopSignal stop) {
  Barriers barriers;
  for (const Job& job : jobs) {
    if (threads > 1 && barriers.precede(job.needs_barrier, job.is_parallel)) {
#pragma omp barrier
    }
    const int sharers = job.is_parallel ? threads : 1;
    if (thread >= sharers) continue;
    const std::optional stopwatch = job.seconds && thread == 0 ? std::optional(Stopwatch()) : std::nullopt;
    run_share(job, scratch.start + thread * scratch.per_thread, thread, sharers, stop);
    if (stopwatch) *job.seconds = stopwatch->milliseconds() / 1e3;
  }
}

}  // namespace

void run_jobs(std::span<const Job> jobs, const ThreadScratch& scratch, int threads, StopSignal stop) {
  if (std::ranges::none_of(jobs, &Job::is_parallel)) return run_part(jobs, scratch, 0, 1, stop);
#pragma omp parallel num_threads(threads)
  run_part(jobs, scratch, omp_get_thread_num(), omp_get_num_threads(), stop);
}

}  // namespace tiercel
