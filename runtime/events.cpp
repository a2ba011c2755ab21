#include "runtime/events.h"

#include <atomic>
#include <mutex>
#include <vector>

#include "ir/short_lock.h"
#include "runtime/log.h"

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

void count(const Event& event, Stats& totals) {
  switch (event.kind) {
    case Event::Kind::GuardFailed: ++totals.guard_failures; break;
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

Subscription::Subscription(std::function<void(const Event&)> receive) : receive_(std::move(receive)) {
  const ShortLock lock;
  stream().subscribers.push_back(this);
  stream().has_subscribers = true;
}

Subscription::~Subscription() {
  const ShortLock lock;
  std::erase(stream().subscribers, this);
  stream().has_subscribers = !stream().subscribers.empty();
}

Stats stats() {
  const ShortLock lock;
  Stats totals = stream().totals;
  for (size_t tier = 0; tier < totals.calls.size(); ++tier) totals.calls[tier] = stream().calls[tier];
  return totals;
}

}  // namespace tiercel
