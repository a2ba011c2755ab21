#include "runtime/profile/profile.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <cmath>

#include "ir/support/join.h"
#include "ir/support/short_lock.h"
#include "runtime/events/log.h"

namespace tiercel {
namespace {

// Of each category, so that a flood of kernels does not crowd out a late compilation.
constexpr int64_t kMostSpans = 100'000;
constexpr size_t kMostIncidents = 10'000;
constexpr const char* kOthers = "others";

// Spans outlive the profile, and refer to their category.
std::string_view lasting(const std::string& category) {
  static auto* const known = new std::set<std::string>;
  return *known->insert(category).first;
}

int this_thread() {
  thread_local const int kThread = static_cast<int>(syscall(SYS_gettid));
  return kThread;
}

std::optional<Phase> phase_of(const Event& event) {
  switch (event.kind) {
    case Event::Kind::Step: return event.tier == Tier::Interpreter ? Phase::Interpreter : Phase::Kernels;
    // What an interpreted call does between its ops is the interpreter's own cost.
    case Event::Kind::Call: return event.tier == Tier::Interpreter ? Phase::Interpreter : Phase::Calls;
    case Event::Kind::GuardsChecked: return Phase::Calls;
    case Event::Kind::Recorded: return Phase::Recording;
    case Event::Kind::Promoted: return Phase::Compiling;
    case Event::Kind::HostOp: return Phase::Host;
    case Event::Kind::Spent: break;
    default: return std::nullopt;
  }
  switch (event.activity) {
    case Event::Activity::Translating: return Phase::Translating;
    case Event::Activity::Watching: return Phase::Recording;
    case Event::Activity::Replaying: return Phase::Calls;
    case Event::Activity::RunningWhole: return Phase::Host;
    case Event::Activity::Waiting: return Phase::Compiling;
  }
  return std::nullopt;
}

}  // namespace

Profile::Profile(Caller caller, int imagined_threads) {
  data_.caller = caller;
  data_.imagined_threads = imagined_threads;
}

void Profile::start() {
  if (const int others = imagined_threads();
      others > 0 && data_.imagined_threads > 0 && others != data_.imagined_threads)
    fail(ErrorKind::Value, "a profile for {} is already running", counted(others, "thread"));
  if (subscription_) return;
  started_ = now();
  stopped_ = HUGE_VAL;
  subscription_ = std::make_unique<Subscription>([this](const Event& event) { receive(event); }, Extra::Timings,
                                                 data_.imagined_threads);
}

void Profile::stop() {
  if (!subscription_) return;
  subscription_.reset();
  stopped_ = now();
  data_.elapsed += stopped_ - started_;
}

ProfileData Profile::data() const {
  auto [data, wall_time] = [&] {
    const ShortLock lock;
    return std::pair(data_, wall_time_);
  }();
  if (subscription_) data.elapsed += now() - started_;
  data.phases = wall_time.divide(data.elapsed);
  data.calling_threads = wall_time.calling_threads();
  return std::move(data);
}

void Profile::note(const std::string& category, const std::string& text, const std::string& reason,
                   const std::string& place, double start, double time) {
  const ShortLock lock;
  ProfileData::Tally& tally = data_.incidents[{lasting(category), text}];
  tally = {tally.count + 1, tally.time + time, reason, place};
  add_time(Phase::Dynamo, {zero_ + start, time}, WallTime::kDynamosThread);
  data_.spans.push_back({lasting(category), text_number(category), text_number(text), WallTime::kDynamosThread,
                         std::max(start, 0.0), time});
}

void Profile::receive(const Event& event) {
  const auto compilation = [&](double ProfileData::Function::* total, std::string_view name) {
    function_of(event).*total += event.lap.milliseconds;
    add_span("compilation", name, fmt::format("{}: {}", event.function, topic_and_text(event).second), event.lap);
  };
  if (const std::optional<Phase> phase = phase_of(event)) add_time(*phase, event.lap, this_thread());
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
    case Event::Kind::Recorded:
      charge_failed_guard(event);
      return compilation(&ProfileData::Function::recording, "recording");
    case Event::Kind::Promoted: return compilation(&ProfileData::Function::compiling, "compiling");
    case Event::Kind::KernelOptimized: return compilation(&ProfileData::Function::optimizing, "optimizing");
    case Event::Kind::GuardFailed:
      failed_guards_[{this_thread(), std::string(event.function)}] =
          &add_incident("guard failure", event, event.detail);
      return;
    case Event::Kind::CompileFailed: return void(add_incident("compile failure", event, event.detail));
    case Event::Kind::Remark: return void(add_incident("remark", event, event.detail));
    case Event::Kind::HostOp: return add_host_op(event);
    case Event::Kind::Spent: return add_spent(event);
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

void Profile::add_host_op(const Event& event) {
  std::pair<std::string, std::string> key(event.detail, event.reason);
  if (data_.host_ops.size() >= kMostIncidents && !data_.host_ops.contains(key)) key.second = kOthers;
  ProfileData::Tally& tally = data_.host_ops[key];
  if (tally.count == 0) tally = {0, 0, key.second, std::string(event.place)};
  tally.count += event.count;
  tally.time += event.lap.milliseconds;
  add_span("host op", event.detail, event.reason, event.lap);
}

void Profile::add_spent(const Event& event) {
  switch (event.activity) {
    case Event::Activity::Translating: return add_span("compilation", "translating", event.function, event.lap);
    case Event::Activity::Watching:
      charge_failed_guard(event);
      function_of(event).recording += event.lap.milliseconds;
      return add_span("compilation", "recording", fmt::format("{}: gave no recording", event.function), event.lap);
    case Event::Activity::Replaying: return add_span("replay", "replay", event.function, event.lap);
    case Event::Activity::RunningWhole:
      add_incident("graph in PyTorch", event, event.reason).time += event.lap.milliseconds;
      return;
    case Event::Activity::Waiting: return add_span("compilation", "waiting", "for the compiler", event.lap);
  }
}

ProfileData::Tally& Profile::add_incident(std::string_view category, const Event& event, std::string_view reason) {
  const std::string text = fmt::format("{}: {}", event.function, reason);
  const bool has_room = data_.incidents.size() < kMostIncidents || data_.incidents.contains({category, text});
  ProfileData::Tally& tally = data_.incidents[{category, has_room ? text : kOthers}];
  if (tally.count++ == 0)
    tally = {1, 0, has_room ? std::string(reason) : kOthers, std::string(has_room ? event.place : "")};
  add_span(category, category, text, event.lap);
  return tally;
}

void Profile::charge_failed_guard(const Event& event) {
  if (const auto failed = failed_guards_.extract({this_thread(), std::string(event.function)}))
    failed.mapped()->time += event.lap.milliseconds;
}

// Only the part of it during which the profile ran.
void Profile::add_time(Phase phase, Lap lap, int thread) {
  const double start = std::max(lap.start - zero_, started_);
  const double end = std::min(lap.start - zero_ + lap.milliseconds, stopped_);
  if (end > start) wall_time_.add(thread, phase, {start, end - start});
}

void Profile::add_span(std::string_view category, std::string_view name, std::string_view detail, Lap lap) {
  if (++span_counts_[category] > kMostSpans) return void(++data_.dropped_spans);
  // What began before the profile, or was not timed, is a mark at its end.
  if (lap.start < zero_) lap = {zero_ + now()};
  data_.spans.push_back(
      {category, text_number(name), text_number(detail), this_thread(), lap.start - zero_, lap.milliseconds});
}

int Profile::text_number(std::string_view text) {
  if (const auto found = text_numbers_.find(text); found != text_numbers_.end()) return found->second;
  return text_numbers_[data_.texts.emplace_back(text)] = static_cast<int>(text_numbers_.size());
}

}  // namespace tiercel
