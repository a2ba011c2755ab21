// Ctrl-C, for front ends that outlive the call that it stops.
#pragma once

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdint>

namespace tiercel {

// While it lives, SIGINT makes this thread's calls raise, and no other thread's. What a stopped call was writing to is
// unspecified.
class Interruptible {
 public:
  Interruptible();
  ~Interruptible();
  Interruptible(const Interruptible&) = delete;
  Interruptible& operator=(const Interruptible&) = delete;

 private:
  struct sigaction before_{};
  bool is_outermost_;
};

// What a call asks whether to stop. It may be handed to the threads that work for that call.
class StopSignal {
 public:
  static StopSignal of_this_thread();

  bool is_raised() const { return flag_ && flag_->load(std::memory_order_relaxed); }
  void check() const {
    if (is_raised()) stop();
  }

  // Calls work(begin, end) until the signal is raised: once, or in slices if it is long and can be stopped.
  template <typename Work>
  void run(int64_t begin, int64_t end, bool is_long, const Work& work) const {
    if (!flag_) return work(begin, end);
    const int64_t step = is_long ? (end - begin + kSlices - 1) / kSlices : end - begin;
    for (; begin < end && !is_raised(); begin += step) work(begin, std::min(begin + step, end));
  }

 private:
  static constexpr int64_t kSlices = 32;

  [[noreturn]] static void stop();

  const std::atomic<bool>* flag_ = nullptr;
};

}  // namespace tiercel
