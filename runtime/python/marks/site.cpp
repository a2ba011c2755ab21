#include "runtime/python/marks/site.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "ir/support/join.h"
#include "jit/policy.h"
#include "runtime/events/guard_failures.h"
#include "runtime/python/host/torch_host.h"
#include "runtime/python/replay/context.h"

namespace tiercel::python {
namespace {

using Outcome = Script::Outcome;

// Sets a flag of this thread's for a while.
class Setting {
 public:
  Setting(bool& flag, bool value) : flag_(flag), before_(std::exchange(flag, value)) {}
  ~Setting() { flag_ = before_; }
  Setting(const Setting&) = delete;
  Setting& operator=(const Setting&) = delete;

 private:
  bool& flag_;
  bool before_;
};

nb::object helper(const char* name) { return nb::module_::import_("tiercel._jit").attr(name); }

// Only a profile shows it.
std::string callers_line() {
  if (!is_wanted(Extra::Timings)) return "";
  return text_of(nb::module_::import_("tiercel._places").attr("callers_line")().ptr());
}

// Dynamo's evaluator serves the whole process, and can stay installed after an error. Its callback is the thread's own.
bool is_under_dynamo() {
  static const nb::handle callback = helper("DYNAMO_CALLBACK").release();
  return Hooks::has_frame_evaluator() && !callback().is_none();
}

// Whether something has to see each op or each line: a mode, a transform, a tracer or a debugger.
bool is_observed() {
  static const nb::handle questions = helper("OBSERVERS").release();
  static const nb::handle forward_mode = helper("FORWARD_MODE").release();
  for (PyObject* question : items_in(questions.ptr())) {
    if (PyObject_IsTrue(checked(PyObject_CallNoArgs(question)).ptr()) != 0) return true;
  }
  return PyLong_AsLong(PyDict_GetItemWithError(forward_mode.ptr(), "_current_level"_s)) >= 0 ||
         Hooks::has_other_watcher() || is_under_dynamo();
}

bool has_gradients() {
  static const nb::handle is_grad_enabled = nb::object(nb::module_::import_("torch").attr("is_grad_enabled")).release();
  return is_grad_enabled().is(Py_True);
}

}  // namespace

ThreadMarks& ThreadMarks::get() {
  thread_local ThreadMarks marks;
  return marks;
}

void Site::emit(Event event) const {
  event.function = name_;
  tiercel::emit(event);
}

PyObject* Site::operator()(const Invocation& call) {
  const ThreadMarks& thread = ThreadMarks::get();
  if (thread.passes || thread.disabled > 0 || is_observed()) return call_plainly(call, is_module_);
  nb::object result = nb::steal(run(call));
  if (result && thread.reports)
    thread.reports[nb::int_(reinterpret_cast<intptr_t>(this))] = lenient_str(report("summary"));
  return result.release().ptr();
}

PyObject* Site::run(const Invocation& call) {
  std::string engine_error;
  const Stopwatch stopwatch(is_wanted(Extra::Timings) && !scripts_.empty());
  nb::object replayed = replay(call, engine_error);
  if (stopwatch.is_running())
    emit({.kind = Event::Kind::Spent, .lap = stopwatch.lap(), .activity = Event::Activity::Replaying});
  if (replayed) return replayed.release().ptr();
  const bool is_explained = ThreadMarks::get().reports.is_valid();
  const auto quickened = [&] {
    return Context(is_module_ ? helper("quickening")(nb::handle(call.values.front())) : nb::object());
  };
  // To watch it would delay the first result.
  if (!std::exchange(has_run_, true) && !is_explained) {
    const Context context = quickened();
    return call_through(call, true);
  }
  if (!engine_error.empty()) {
    nb::object result = nb::steal(call_through(call, true));
    if (result && !options_.engine.fallback) fail("{}", engine_error);
    return result.release().ptr();
  }
  Patience& patience = patience_[has_gradients() ? 1 : 0];
  if (patience.misses_to_skip > 0 && !is_explained) {
    --patience.misses_to_skip;
    // The stop itself may have come before the profile.
    if (patience.stops > 0 && is_wanted(Extra::Timings)) report_stop(patience);
    return call_through(call, false);
  }
  const Context context = quickened();
  return Hooks::are_free() ? record(call, patience) : call_through(call, true);
}

nb::object Site::replay(const Invocation& call, std::string& engine_error) {
  if (scripts_.empty()) return {};
  // Other threads run meanwhile.
  const boost::container::small_vector<std::shared_ptr<Kept>, policy::kMostScripts> scripts(scripts_.begin(),
                                                                                            scripts_.end());
  const Setting hosted_ops_pass(ThreadMarks::get().passes, true);
  Script::Attempt nearest{.progress = -1};
  Script* nearest_script = nullptr;
  for (const std::shared_ptr<Kept>& kept : scripts) {
    Script::Attempt attempt = kept->script->replay(call);
    note_outcome(kept, attempt);
    if (attempt.outcome == Outcome::Done) return std::move(attempt.result);
    if (attempt.outcome == Outcome::Raised) engine_error = attempt.why;
    if (attempt.progress > nearest.progress) nearest = std::move(attempt), nearest_script = kept->script.get();
  }
  last_failure_ = nearest.outcome == Outcome::GuardFailed ? nearest_script->describe_failure(call) : nearest.why;
  emit({.kind = Event::Kind::GuardFailed, .detail = last_failure_, .count = 1, .place = callers_line()});
  return {};
}

void Site::note_outcome(const std::shared_ptr<Kept>& kept, const Script::Attempt& attempt) {
  const auto place = std::ranges::find(scripts_, kept);
  if (place == scripts_.end()) return;
  kept->replays += attempt.outcome == Outcome::Done ? 1 : 0;
  if (attempt.outcome == Outcome::Done && attempt.wasted == 0) {
    std::rotate(scripts_.begin(), place, place + 1);
    kept->wasted = std::max(kept->wasted - policy::kSavingOfReplay, 0.0);
    if (kept->replays % policy::kReplaysPerRecording != 0) return;
    for (Patience& patience : patience_) patience.debt = std::max(patience.debt - 1, 0);
  } else if (kept->wasted += attempt.wasted; kept->wasted > policy::kMostWastedCalls) {
    scripts_.erase(place);
    for (Patience& patience : patience_) patience.debt += policy::kRecordingsOnCredit, note_debt(patience);
    emit({.kind = Event::Kind::Remark,
          .detail = fmt::format("recording {} is retired, since it wastes more than it saves: {}", kept->number,
                                attempt.why)});
  }
}

void Site::note_debt(Patience& patience) {
  const int exponent = ++patience.debt - policy::kRecordingsOnCredit;
  if (exponent >= 0) patience.misses_to_skip = int64_t{1} << std::min(exponent, policy::kLongestWaitExponent);
}

PyObject* Site::record(const Invocation& call, Patience& patience) {
  if (name_.empty()) {
    const nb::object names = helper("names_of")(nb::handle(call.values.front()), is_module_);
    parameter_names_ = nb::cast<std::vector<std::string>>(names[1]);
    name_ = nb::cast<std::string>(names[0]);
  }
  const Stopwatch stopwatch;
  Recorded recorded;
  {
    ThreadMarks& thread = ThreadMarks::get();
    const Setting inner_marks_pass(thread.passes, true), serving(thread.serves_guests, thread.serves_guests);
    RecordingRequest request{name_, options_, parameter_names_, history_, is_module_};
    request.on_stop = [&] { thread.passes = false, thread.serves_guests = thread.serves_guests || !is_module_; };
    if (!is_module_)
      request.on_module = [&](PyObject* module) {
        has_guests_ = true, helper("mark_as_guest")(nb::handle(module), settings_);
      };
    recorded = python::record(call, request);
  }
  if (!recorded.script)
    emit({.kind = Event::Kind::Spent, .lap = stopwatch.lap(), .activity = Event::Activity::Watching});
  if (!recorded.result) return note_debt(patience), nullptr;
  if (recorded.script) {
    patience.stops = 0;
    if (scripts_.size() == policy::kMostScripts) {
      const std::shared_ptr<Kept> evicted = std::move(scripts_.back());
      scripts_.pop_back();
    }
    const std::string what = fmt::format("a call of Python, number {}: {}", ++recorded_, recorded.script->describe());
    scripts_.insert(scripts_.begin(), std::make_shared<Kept>(Kept{std::move(recorded.script), recorded_}));
    emit({.kind = Event::Kind::Recorded, .detail = what, .lap = stopwatch.lap()});
    note_debt(patience);
  } else if (!recorded.why_not.empty()) {
    patience.stop = last_stop_ = recorded.why_not;
    patience.callers_line.clear();
    report_stop(patience);
    if (!options_.engine.fallback) fail("{} cannot be recorded (fallback is off): {}", name_, last_stop_);
    // The first may have been a cache that filled.
    patience.misses_to_skip = (int64_t{1} << std::min(3 * patience.stops++, policy::kLongestWaitExponent)) - 1;
  }
  return recorded.result.release().ptr();
}

void Site::report_stop(Patience& patience) const {
  if (patience.callers_line.empty()) patience.callers_line = callers_line();
  emit({.kind = Event::Kind::Remark,
        .detail = "it runs as plain Python, because recording stopped: " + patience.stop,
        .place = patience.callers_line});
}

PyObject* Site::call_through(const Invocation& call, bool inner_marks_pass) const {
  ThreadMarks& thread = ThreadMarks::get();
  const Setting passing(thread.passes, inner_marks_pass);
  const Setting serving(thread.serves_guests, thread.serves_guests || has_guests_);
  return call_plainly(call, is_module_);
}

std::string Site::report(std::string_view topic) const {
  if (name_.empty()) return "It has not been recorded yet: its second call will be.\n";
  std::string text = fmt::format("{}: {}\n", name_, counted(std::ssize(scripts_), "recording"));
  for (const std::shared_ptr<Kept>& kept : scripts_) {
    text += fmt::format("  recording {}: {}; replayed {}\n", kept->number, kept->script->describe(),
                        counted(kept->replays, "time"));
    text += kept->script->report(topic);
  }
  if (!last_failure_.empty()) text += fmt::format("  last failed guard: {}\n", last_failure_);
  if (!last_stop_.empty()) text += fmt::format("  last stop: {}\n", last_stop_);
  return text;
}

}  // namespace tiercel::python
