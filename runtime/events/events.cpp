#include "runtime/events/events.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <vector>

#include "ir/support/error.h"
#include "ir/support/short_lock.h"
#include "runtime/events/log.h"

namespace tiercel {
namespace {

struct Stream {
  // Calls are the hot event, and are counted without the lock.
  std::array<std::atomic<int64_t>, kTierNames.size()> calls{};
  std::atomic<bool> has_subscribers = false;

  Stats totals;
  std::vector<const Subscription*> subscribers;
};

Stream& stream() {
  static auto* const instance = new Stream;  // outlives threads that are still calling at exit
  return *instance;
}

std::array<std::atomic<int>, 2> subscribers_by_extra{};
std::atomic<int> report_subscribers = 0, latest_imagined_threads = 0;
std::atomic<ReportWriter> latest_writer = nullptr;

void count(const Event& event, Stats& totals) {
  switch (event.kind) {
    case Event::Kind::GuardFailed: totals.guard_failures += event.count; break;
    case Event::Kind::CompileFailed: ++totals.compile_failures; break;
    case Event::Kind::HostOp: totals.host_ops[std::string(event.detail)] += event.count; break;
    case Event::Kind::Promoted: ++totals.variants_compiled; [[fallthrough]];
    case Event::Kind::KernelOptimized:
      totals.kernels_compiled += event.count;
      totals.cache_hits += event.reused;
      break;
    default: break;
  }
}

}  // namespace

void emit(const Event& event) {
  Stream& s = stream();
  Log::from_environment().write(event);
  if (event.kind == Event::Kind::Call) {
    s.calls[static_cast<size_t>(event.tier)].fetch_add(1, std::memory_order_relaxed);
    if (!s.has_subscribers.load(std::memory_order_relaxed)) return;
  }
  const ShortLock lock;
  count(event, s.totals);
  for (const Subscription* subscriber : s.subscribers) subscriber->receive_(event);
}

bool wants_dump(std::string_view stage) { return Log::from_environment().shows(stage); }

bool is_wanted(Extra extra) {
  return subscribers_by_extra[static_cast<size_t>(extra)].load(std::memory_order_relaxed) > 0;
}

int imagined_threads() { return latest_imagined_threads.load(std::memory_order_relaxed); }

ReportWriter report_writer() { return report_subscribers > 0 ? latest_writer.load() : nullptr; }

Subscription::Subscription(std::function<void(const Event&)> receive, Extra extra, int imagined_threads)
    : receive_(std::move(receive)), extra_(extra), imagined_threads_(imagined_threads) {
  if (imagined_threads_ > 0) latest_imagined_threads = imagined_threads_;
  ++subscribers_by_extra[static_cast<size_t>(extra_)];
  const ShortLock lock;
  stream().subscribers.push_back(this);
  stream().has_subscribers = true;
}

Subscription::Subscription(std::function<void(const Event&)> receive, ReportWriter writer)
    : Subscription(std::move(receive)) {
  wants_reports_ = true;
  latest_writer = writer;
  ++report_subscribers;
}

Subscription::~Subscription() {
  if (wants_reports_) --report_subscribers;
  --subscribers_by_extra[static_cast<size_t>(extra_)];
  const ShortLock lock;
  std::erase(stream().subscribers, this);
  if (std::ranges::none_of(stream().subscribers, &Subscription::imagined_threads_)) latest_imagined_threads = 0;
  stream().has_subscribers = !stream().subscribers.empty();
}

std::vector<std::pair<std::string_view, int64_t>> Stats::numbers() const {
  return {{"guard_failures", guard_failures},
          {"variants_compiled", variants_compiled},
          {"kernels_compiled", kernels_compiled},
          {"compile_failures", compile_failures},
          {"cache_hits", cache_hits}};
}

std::vector<std::pair<std::string, int64_t>> Stats::flat() const {
  std::vector<std::pair<std::string, int64_t>> all;
  all.reserve(calls.size() + host_ops.size());
  for (size_t tier = 0; tier < calls.size(); ++tier)
    all.emplace_back(fmt::format("calls.{}", kTierNames[tier]), calls[tier]);
  for (const auto& [op, count] : host_ops) all.emplace_back("host_ops." + op, count);
  for (const auto& [name, count] : numbers()) all.emplace_back(name, count);
  return all;
}

Stats stats() {
  const ShortLock lock;
  Stats totals = stream().totals;
  for (size_t tier = 0; tier < totals.calls.size(); ++tier) totals.calls[tier] = stream().calls[tier];
  return totals;
}

}  // namespace tiercel
