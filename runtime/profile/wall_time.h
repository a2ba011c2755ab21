// Divides the time that a profile ran among the phases, so that no moment counts twice.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <vector>

#include "ir/support/stopwatch.h"

namespace tiercel {

// Outside is all the time that no span covers.
enum class Phase : uint8_t { Dynamo, Translating, Recording, Interpreter, Compiling, Kernels, Host, Calls, Outside };

// In milliseconds.
struct PhaseTimes {
  std::array<double, static_cast<size_t>(Phase::Outside) + 1> times{};

  double& operator[](Phase phase) { return times[static_cast<size_t>(phase)]; }
  double operator[](Phase phase) const { return times[static_cast<size_t>(phase)]; }
  double total() const;
  void add(const PhaseTimes& other, double weight = 1);
};

class WallTime {
 public:
  // Dynamo tells of its work afterwards, and does not say on which thread.
  static constexpr int kDynamosThread = 0;

  // A thread's spans come in the order of their ends. Each counts only for the time that those inside it leave.
  void add(int thread, Phase phase, Lap lap);

  // They add up to `elapsed`. A moment in which several threads were busy is split evenly among them.
  PhaseTimes divide(double elapsed) const;
  int calling_threads() const;

 private:
  // A span with all that it held, or a few neighbouring ones.
  struct Stretch {
    double start, end;
    PhaseTimes times;
  };

  static void add_to(std::vector<Stretch>& stretches, Phase phase, double start, double end);
  static void coarsen(std::vector<Stretch>& stretches);

  std::map<int, std::vector<Stretch>> threads_;
  std::vector<Lap> translations_;
};

}  // namespace tiercel
