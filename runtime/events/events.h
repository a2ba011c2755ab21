// The one stream of events that the counters, the log and any subscriber read.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "ir/support/stopwatch.h"
#include "runtime/events/tier.h"

namespace tiercel {

struct StepSummary;
class Function;
class Host;

struct Event {
  enum class Kind : uint8_t {
    Call,             // `tier` is the lowest that any part of the call ran on, or of those on a GPU
    Recorded,         // a new variant
    GuardFailed,      // `detail` names the path, what was expected and what was found
    Remark,           // `detail` says why a front end made a second function where one was expected
    Promoted,         // `count` kernels were compiled, and `reused` were found in the cache
    KernelOptimized,  // in the background, for `tier`; `count` or `reused` is 1
    CompileFailed,    // `detail` says why
    HostOp,           // the op that `detail` names ran `count` times in the host, for `reason`
    Dump,             // `detail` is the text of the stage that `stage` names
    // These are emitted, and calls and host ops are timed, only while a subscriber wants timings.
    GuardsChecked,
    Step,  // a kernel or a routine, or on the interpreter, part of an op
    // This only while one imagines threads. It follows its kernel's Step, and `count` is 1 if a barrier comes first.
    Divided,
    // And this only while one wants reports.
    Report,  // `detail` explains the function, after a call of it
    // A front end spent `lap` on `activity`, for `reason`. Only a subscriber that wants timings can count on these.
    Spent,
  };
  enum class Activity : uint8_t {
    Translating,   // from one of PyTorch's graphs to Tiercel's
    Watching,      // a call of Python that gave no recording
    Replaying,     // a recording's guards, its graph and its stores
    RunningWhole,  // a graph in the host
    Waiting,       // for the background compiler
  };

  Kind kind;
  std::string_view function;
  std::string_view detail;
  Tier tier = Tier::Interpreter;
  int64_t count = 0, reused = 0;
  Lap lap;
  std::string_view stage, reason;
  const std::shared_ptr<const StepSummary>* step = nullptr;
  int64_t bytes = 0, flops = 0;
  double speedup = 1, imagined_speedup = 1;  // over one thread, by how evenly the work divides
  std::string_view place;                    // the source line of a guard that failed or of an op in the host
  Activity activity = Activity::Translating;
};

void emit(const Event& event);

// Whether TIERCEL_LOG asks for a stage's dump, which costs time to make.
bool wants_dump(std::string_view stage);

// What a subscriber may ask for, beyond the events that cost nothing to make.
enum class Extra : uint8_t { Nothing, Timings };

bool is_wanted(Extra extra);
// The number of threads that a subscriber asks how plans would divide among, or 0.
int imagined_threads();

// A subscriber that wants reports brings the means to write them. It runs after a call, outside every lock.
using ReportWriter = std::string (*)(const Function& function, Host& host);
// Null while nobody wants them.
ReportWriter report_writer();

// Receives every event, on the thread that emits it, for as long as it lives. It must not call Tiercel.
class Subscription {
 public:
  explicit Subscription(std::function<void(const Event&)> receive, Extra extra = Extra::Nothing,
                        int imagined_threads = 0);
  Subscription(std::function<void(const Event&)> receive, ReportWriter writer);
  ~Subscription();
  Subscription(const Subscription&) = delete;
  Subscription& operator=(const Subscription&) = delete;

 private:
  friend void emit(const Event& event);

  std::function<void(const Event&)> receive_;
  Extra extra_;
  int imagined_threads_;
  bool wants_reports_ = false;
};

// Totals for the process.
struct Stats {
  std::array<int64_t, kTierNames.size()> calls{};
  std::map<std::string, int64_t, std::less<>> host_ops;
  int64_t guard_failures = 0, variants_compiled = 0, kernels_compiled = 0, compile_failures = 0, cache_hits = 0;

  // Those five, by name.
  std::vector<std::pair<std::string_view, int64_t>> numbers() const;
  // All of it, with names such as "calls.baseline".
  std::vector<std::pair<std::string, int64_t>> flat() const;
};

Stats stats();

}  // namespace tiercel
