#include "runtime/events/log.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <ranges>

#include "ir/support/error.h"
#include "ir/support/join.h"
#include "jit/passes/pass_list.h"

namespace tiercel {
namespace {

constexpr auto kTopics = std::to_array<std::string_view>(
    {"tiers", "guards", "host", "calls", "graph", "trace", kEveryPass, "loops", "kernels", "asm", "llvm"});
constexpr size_t kDefaultTopics = 3;

}  // namespace

std::pair<std::string_view, std::string> topic_and_text(const Event& event) {
  switch (event.kind) {
    case Event::Kind::Call: return {"calls", fmt::format("call on {}", name_of(event.tier))};
    case Event::Kind::Recorded:
      return {"tiers", fmt::format("recorded {}, {:.1f} ms", event.detail, event.lap.milliseconds)};
    case Event::Kind::GuardFailed: return {"guards", fmt::format("guard failed: {}", event.detail)};
    case Event::Kind::Remark: return {"guards", std::string(event.detail)};
    case Event::Kind::Promoted:
      return {"tiers", fmt::format("interpreter -> {}, {} compiled and {} reused, {:.1f} ms", name_of(event.tier),
                                   counted(event.count, "kernel"), event.reused, event.lap.milliseconds)};
    case Event::Kind::KernelOptimized:
      return {"tiers", fmt::format("a kernel -> {}, {} in {:.1f} ms", name_of(event.tier),
                                   event.reused ? "read from the cache" : "compiled", event.lap.milliseconds)};
    case Event::Kind::CompileFailed: return {"tiers", fmt::format("compilation failed: {}", event.detail)};
    case Event::Kind::HostOp: return {"host", fmt::format("{} ran in the host: {}", event.detail, event.reason)};
    case Event::Kind::Dump: return {event.stage, fmt::format("{}\n{}", event.stage, event.detail)};
    default: return {};
  }
}

Log::Log(std::string_view setting) {
  const std::vector<std::string_view> passes = pass_names();
  for (const auto part : std::views::split(setting, ',')) {
    const std::string_view topic(part.begin(), part.end());
    if (topic == "1" || topic == "all") {
      for (const std::string_view each : kTopics | std::views::take(topic == "1" ? kDefaultTopics : kTopics.size())) {
        topics_.emplace(each);
      }
    } else if (std::ranges::count(kTopics, topic) + std::ranges::count(passes, topic) > 0) {
      topics_.emplace(topic);
    } else if (!topic.empty() && topic != "0") {
      fmt::print(stderr, "tiercel: TIERCEL_LOG has no topic '{}'. Use 1, all, or some of: {}, {}\n", topic,
                 join(kTopics, std::identity()), join(passes, std::identity()));
    }
  }
}

const Log& Log::from_environment() {
  static const Log* const log = [] {
    const char* setting = std::getenv("TIERCEL_LOG");
    return new Log(setting ? setting : "");
  }();
  return *log;
}

void Log::write(const Event& event) const {
  if (topics_.empty()) return;
  const auto [topic, text] = topic_and_text(event);
  if (shows(topic)) fmt::print(stderr, "tiercel: {}: {}\n", event.function, text);
}

}  // namespace tiercel
