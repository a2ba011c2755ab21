// Kernels run on OpenMP's threads, which PyTorch shares.
#pragma once

#include <omp.h>

#include <algorithm>
#include <cstdint>
#include <string>

namespace tiercel {

// OMP_NUM_THREADS, or else the cores that this thread's affinity and the container's quota allow.
int default_threads();
// No more than the container's quota allows, unless OMP_NUM_THREADS is set.
int within_quota(int threads);
// In whole cores, or INT32_MAX. `root` goes before the paths of the system's files.
int cpu_quota(const std::string& root);

// How many forks lie between the process that loaded Tiercel and this one.
int fork_depth();

// 1 in a child that was forked with libgomp loaded, where it would hang, and otherwise `wanted`.
int usable_threads(int wanted);

// Calls work(thread, begin, end) on one share of [0, count) per thread. It must not throw.
template <typename Work>
void parallel_for(int threads, int64_t count, const Work& work) {
  if (threads <= 1 || count <= 1) {
    work(0, int64_t{0}, count);
    return;
  }
  // Always the whole team: libgomp ends and restarts threads when a team's size changes.
#pragma omp parallel num_threads(threads)
  {
    const int thread = omp_get_thread_num();
    const int64_t share = (count + omp_get_num_threads() - 1) / omp_get_num_threads();
    const int64_t begin = thread * share;
    if (begin < count) work(thread, begin, std::min(begin + share, count));
  }
}

// Sets the thread count that libraries see on this thread. oneDNN divides its work among that many, and leaves out the
// part of any that OpenMP withholds, so the count is cut to what OpenMP is bound to grant.
class LibraryThreads {
 public:
  explicit LibraryThreads(int wanted);
  ~LibraryThreads();
  LibraryThreads(const LibraryThreads&) = delete;
  LibraryThreads& operator=(const LibraryThreads&) = delete;

  int count() const { return count_; }

 private:
  int count_;
  int count_before_ = omp_get_max_threads(), was_dynamic_ = omp_get_dynamic();
};

}  // namespace tiercel
