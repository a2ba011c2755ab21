#include "runtime/profile/profile.h"

#include <unistd.h>

#include "ir/support/join.h"
#include "ir/support/short_lock.h"
#include "runtime/events/log.h"

namespace tiercel {
namespace {

// Of each category, so that a flood of kernels does not crowd out a late compilation.
constexpr int64_t kMostSpans = 100'000;
constexpr size_t kMostIncidents = 10'000;

// Spans outlive the profile, and refer to their category.
std::string_view lasting(const std::string& category) {
  static auto* const known = new std::set<std::string>;
  return *known->insert(category).first;
}

}  // namespace

void Profile::start() {
  if (const int others = imagined_threads();
      others > 0 && data_.imagined_threads > 0 && others != data_.imagined_threads)
    fail(ErrorKind::Value, "a profile for {} is already running", counted(others, "thread"));
  if (!subscription_)
    subscription_ = std::make_unique<Subscription>([this](const Event& event) { receive(event); }, Extra::Timings,
                                                   data_.imagined_threads);
}

ProfileData Profile::data() const {
  const ShortLock lock;
  return data_;
}

void Profile::note(const std::string& category, const std::string& text, double start, double time) {
  const ShortLock lock;
  ProfileData::Tally& tally = data_.incidents[{lasting(category), text}];
  ++tally.count;
  tally.time += time;
  data_.spans.push_back({lasting(category), text_number(category), text_number(text), 0, start, time});
}

void Profile::receive(const Event& event) {
  const auto compilation = [&](double ProfileData::Function::* total, std::string_view name) {
    function_of(event).*total += event.lap.milliseconds;
    add_span("compilation", name, fmt::format("{}: {}", event.function, topic_and_text(event).second), event.lap);
  };
  switch (event.kind) {
    case Event::Kind::Step: return add_step(event);
    case Event::Kind::Divided: return add_division(event);
    case Event::Kind::Call:
      ++function_of(event).calls[static_cast<size_t>(event.tier)];
      function_of(event).time += event.lap.milliseconds;
      return add_span("call", event.function, name_of(event.tier), event.lap);
    case Event::Kind::GuardsChecked:
      function_of(event).guards += event.lap.milliseconds;
      return add_span("guards", "guards", event.function, event.lap);
    case Event::Kind::Recorded: return compilation(&ProfileData::Function::recording, "recording");
    case Event::Kind::Promoted: return compilation(&ProfileData::Function::compiling, "compiling");
    case Event::Kind::KernelOptimized: return compilation(&ProfileData::Function::optimizing, "optimizing");
    case Event::Kind::GuardFailed: return add_incident("guard failure", event);
    case Event::Kind::CompileFailed: return add_incident("compile failure", event);
    case Event::Kind::Remark: return add_incident("remark", event);
    case Event::Kind::HostOp: {
      ProfileData::Tally& tally = data_.host_ops[std::string(event.detail)];
      tally = {tally.count + event.count, tally.time + event.lap.milliseconds, std::string(event.reason)};
      return add_span("host op", event.detail, event.reason, event.lap);
    }
    default: return;
  }
}

ProfileData::Function& Profile::function_of(const Event& event) {
  const auto found = data_.functions.find(event.function);
  return found != data_.functions.end() ? found->second : data_.functions[std::string(event.function)];
}

void Profile::add_step(const Event& event) {
  const std::shared_ptr<const StepSummary>& summary = *event.step;
  const size_t fresh = data_.steps.size();
  const size_t place = event.tier == Tier::Interpreter
                           ? interpreted_.try_emplace({std::string(event.function), summary->name}, fresh).first->second
                           : kernels_.try_emplace(summary.get(), fresh).first->second;
  if (place == fresh) data_.steps.push_back({std::string(event.function), summary});
  ProfileData::Step& step = data_.steps[place];
  step.tier = event.tier;
  ++step.runs;
  step.time += step.last_time = event.lap.milliseconds;
  step.bytes += static_cast<double>(event.bytes);
  step.flops += static_cast<double>(event.flops);
  add_span("kernel", summary->name, place_of(*summary), event.lap);
}

void Profile::add_division(const Event& event) {
  const auto found = kernels_.find(event.step->get());
  if (found == kernels_.end() || data_.imagined_threads == 0) return;
  ProfileData::Step& step = data_.steps[found->second];
  step.work += step.last_time * event.speedup;
  step.imagined_time += step.last_time * event.speedup / event.imagined_speedup;
  step.barriers += event.count;
}

void Profile::add_incident(std::string_view category, const Event& event) {
  const std::string text = fmt::format("{}: {}", event.function, event.detail);
  ++data_.incidents[{category, data_.incidents.size() < kMostIncidents ? text : "others"}].count;
  add_span(category, category, text, {Stopwatch().lap().start});
}

void Profile::add_span(std::string_view category, std::string_view name, std::string_view detail, Lap lap) {
  if (++span_counts_[category] > kMostSpans) return void(++data_.dropped_spans);
  thread_local const int kThread = gettid();
  // What began before the profile, or was not timed, is a mark at its end.
  if (lap.start < zero_) lap = {zero_ + now()};
  data_.spans.push_back(
      {category, text_number(name), text_number(detail), kThread, lap.start - zero_, lap.milliseconds});
}

int Profile::text_number(std::string_view text) {
  if (const auto found = text_numbers_.find(text); found != text_numbers_.end()) return found->second;
  return text_numbers_[data_.texts.emplace_back(text)] = static_cast<int>(text_numbers_.size());
}

}  // namespace tiercel
