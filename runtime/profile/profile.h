// The profiler: it adds up the event stream, from every thread, while it runs.
#pragma once

#include <unordered_map>

#include "ir/support/stopwatch.h"
#include "jit/loops/step_summary.h"
#include "runtime/events/events.h"
#include "runtime/profile/wall_time.h"

namespace tiercel {

// What makes the calls, and so reads the profile.
enum class Caller : uint8_t { Python, Command, Shell };

// All times are in milliseconds, and count from the profile's making.
struct ProfileData {
  // A kernel of one plan, or all that the interpreter did for one op of one function.
  struct Step {
    std::string function;
    std::shared_ptr<const StepSummary> summary;
    Tier tier = Tier::Interpreter;  // of its last run
    int64_t runs = 0;
    double time = 0, bytes = 0, flops = 0;
    // For the imagined threads: the last run's time, and the totals on one thread and on all of them.
    double last_time = 0, work = 0, imagined_time = 0;
    int64_t barriers = 0;
  };

  struct Function {
    std::array<int64_t, kTierNames.size()> calls{};
    double time = 0, guards = 0, recording = 0, compiling = 0, optimizing = 0;
  };

  // Something that happened some number of times.
  struct Tally {
    int64_t count = 0;
    double time = 0;
    std::string reason, place;
  };

  struct Span {
    std::string_view category;
    int name, detail;  // among the texts
    int thread;
    double start, time;
  };

  std::vector<Step> steps;
  std::map<std::string, Function, std::less<>> functions;
  std::map<std::pair<std::string, std::string>, Tally> host_ops;  // by op and reason
  // Guard failures, graph breaks and the like, by category and text.
  std::map<std::pair<std::string_view, std::string>, Tally> incidents;
  std::vector<Span> spans;
  std::vector<std::string> texts;
  int imagined_threads = 0;
  int64_t dropped_spans = 0;  // they still count in the totals

  Caller caller = Caller::Python;
  double elapsed = 0;  // while it was running
  PhaseTimes phases;   // of that
  int calling_threads = 0;

  bool is_empty() const { return spans.empty() && host_ops.empty(); }
};

class Profile {
 public:
  // Given a number of threads, it also shows how evenly the kernels would divide among that many.
  explicit Profile(Caller caller, int imagined_threads = 0);

  // It may be started again, and then adds to what it has.
  void start();
  void stop();

  double now() const { return Stopwatch().lap().start - zero_; }
  // What Dynamo did or saw since the last start. It goes on a track of its own.
  void note(const std::string& category, const std::string& text, const std::string& reason, const std::string& place,
            double start, double time);

  ProfileData data() const;

 private:
  void receive(const Event& event);
  ProfileData::Function& function_of(const Event& event);
  void add_step(const Event& event);
  void add_division(const Event& event);
  void add_host_op(const Event& event);
  void add_spent(const Event& event);
  ProfileData::Tally& add_incident(std::string_view category, const Event& event, std::string_view reason);
  void charge_failed_guard(const Event& event);
  void add_time(Phase phase, Lap lap, int thread);
  void add_span(std::string_view category, std::string_view name, std::string_view detail, Lap lap);
  int text_number(std::string_view text);

  double zero_ = Stopwatch().lap().start;
  double started_ = 0, stopped_ = 0;  // the last time
  ProfileData data_;
  WallTime wall_time_;
  // By thread and function: the guard whose failure the next recording is owed to.
  std::map<std::pair<int, std::string>, ProfileData::Tally*> failed_guards_;
  std::unordered_map<const StepSummary*, size_t> kernels_;
  std::map<std::pair<std::string, std::string>, size_t> interpreted_;
  std::map<std::string, int, std::less<>> text_numbers_;
  std::map<std::string_view, int64_t> span_counts_;  // by category
  std::unique_ptr<Subscription> subscription_;
};

}  // namespace tiercel
