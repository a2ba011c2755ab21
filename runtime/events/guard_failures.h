// A call counts as one guard failure, however many of its segments, regions and frozen weights fail one.
#pragma once

#include <cstdint>
#include <utility>

namespace tiercel {

// Lasts for one call.
class GuardFailures {
 public:
  GuardFailures() = default;
  ~GuardFailures() { has_failed_ = outer_has_failed_; }
  GuardFailures(const GuardFailures&) = delete;
  GuardFailures& operator=(const GuardFailures&) = delete;

  // What a failure in this thread's call adds to the total.
  static int64_t count_one() { return std::exchange(of_this_thread(), true) ? 0 : 1; }

 private:
  static bool& of_this_thread() {
    thread_local bool has_failed = false;
    return has_failed;
  }

  bool& has_failed_ = of_this_thread();
  bool outer_has_failed_ = std::exchange(has_failed_, false);
};

}  // namespace tiercel
