#pragma once

#include <chrono>

namespace tiercel {

class Stopwatch {
 public:
  // One that is not running reads no clock, and always says 0.
  explicit Stopwatch(bool runs = true) : start_(runs ? Clock::now() : Clock::time_point()) {}

  bool is_running() const { return start_ != Clock::time_point(); }
  double milliseconds() const {
    return is_running() ? std::chrono::duration<double, std::milli>(Clock::now() - start_).count() : 0;
  }

 private:
  using Clock = std::chrono::steady_clock;

  Clock::time_point start_;
};

}  // namespace tiercel
