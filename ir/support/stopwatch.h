#pragma once

#include <chrono>

namespace tiercel {

// In milliseconds. Starts count from one moment for the whole process.
struct Lap {
  double start = 0, milliseconds = 0;
};

class Stopwatch {
 public:
  // One that is not running reads no clock, and always says 0.
  explicit Stopwatch(bool runs = true) : start_(runs ? Clock::now() : Clock::time_point()) {}

  bool is_running() const { return start_ != Clock::time_point(); }
  double milliseconds() const { return is_running() ? Milliseconds(Clock::now() - start_).count() : 0; }
  Lap lap() const { return {Milliseconds(start_.time_since_epoch()).count(), milliseconds()}; }

 private:
  using Clock = std::chrono::steady_clock;
  using Milliseconds = std::chrono::duration<double, std::milli>;

  Clock::time_point start_;
};

}  // namespace tiercel
