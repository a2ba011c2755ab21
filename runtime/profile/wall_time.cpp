#include "runtime/profile/wall_time.h"

#include <algorithm>
#include <numeric>

namespace tiercel {
namespace {

// Of each thread. Past that, neighbours merge, which keeps their totals and blurs only when they ran.
constexpr size_t kMostStretches = 1 << 14;

}  // namespace

double PhaseTimes::total() const { return std::reduce(times.begin(), times.end()); }

void PhaseTimes::add(const PhaseTimes& other, double weight) {
  for (size_t phase = 0; phase < times.size(); ++phase) times[phase] += weight * other.times[phase];
}

void WallTime::add(int thread, Phase phase, Lap lap) {
  double start = lap.start;
  const double end = lap.start + lap.milliseconds;
  if (phase == Phase::Translating) translations_.push_back(lap);
  if (thread == kDynamosThread) {
    // The backend has counted its part already, on the thread that Dynamo called it on.
    for (const Lap& inner : translations_) {
      if (inner.start < start || inner.start >= end) continue;
      add_to(threads_[thread], phase, start, inner.start);
      start = inner.start + inner.milliseconds;
    }
  }
  add_to(threads_[thread], phase, start, end);
}

void WallTime::add_to(std::vector<Stretch>& stretches, Phase phase, double start, double end) {
  if (end <= start) return;
  Stretch whole{start, end, {}};
  for (; !stretches.empty() && stretches.back().start >= start; stretches.pop_back()) {
    whole.times.add(stretches.back().times);
    whole.end = std::max(whole.end, stretches.back().end);
  }
  if (!stretches.empty()) whole.start = std::max(start, stretches.back().end);
  if (whole.end <= whole.start) return;
  whole.times[phase] += std::max(whole.end - whole.start - whole.times.total(), 0.0);
  stretches.push_back(whole);
  if (stretches.size() == kMostStretches) coarsen(stretches);
}

// No two neighbours that remain fit in `longest`, so about half remain at most.
void WallTime::coarsen(std::vector<Stretch>& stretches) {
  const double longest = 4 * (stretches.back().end - stretches.front().start) / kMostStretches;
  std::vector<Stretch> merged;
  for (const Stretch& each : stretches) {
    if (merged.empty() || each.end - merged.back().start > longest) {
      merged.push_back(each);
    } else {
      merged.back().end = each.end;
      merged.back().times.add(each.times);
    }
  }
  stretches = std::move(merged);
}

PhaseTimes WallTime::divide(double elapsed) const {
  // A merged stretch has gaps, and so counts as less than one busy thread.
  std::map<double, double> changes;
  for (const auto& [thread, stretches] : threads_) {
    for (const auto& [start, end, times] : stretches) {
      const double busy = times.total() / (end - start);
      changes[start] += busy, changes[end] -= busy;
    }
  }
  // A clock that slows to 1 / n while n threads are busy.
  std::map<double, double> slowed;
  double busy = 0, before = 0, reading = 0;
  for (const auto& [moment, change] : changes) {
    if (!slowed.empty()) reading += (moment - before) / std::max(busy, 1.0);
    slowed.emplace_hint(slowed.end(), moment, reading);
    busy += change, before = moment;
  }
  PhaseTimes divided;
  for (const auto& [thread, stretches] : threads_) {
    for (const auto& [start, end, times] : stretches)
      divided.add(times, (slowed.at(end) - slowed.at(start)) / (end - start));
  }
  divided[Phase::Outside] = std::max(elapsed - divided.total(), 0.0);
  return divided;
}

int WallTime::calling_threads() const { return static_cast<int>(threads_.size() - threads_.count(kDynamosThread)); }

}  // namespace tiercel
