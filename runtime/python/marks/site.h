// One marked function or module: its scripts, and the choice between replaying a call, recording it and just making it.
#pragma once

#include "runtime/python/recording/recorder.h"

namespace tiercel::python {

// What this thread's marks do.
struct ThreadMarks {
  int disabled = 0;
  bool passes = false;         // an outer mark has the call, so inner ones only pass it on
  bool serves_guests = false;  // inside a function that could not be recorded
  // While `explain` runs, marks record at once and add their reports.
  nb::handle reports;

  static ThreadMarks& get();
};

class Site {
 public:
  Site(ScriptOptions options, bool is_module, nb::object settings)
      : options_(std::move(options)), is_module_(is_module), settings_(std::move(settings)) {}

  // Null, with the error set, if the call raises.
  PyObject* operator()(const Invocation& call);
  // See Script::report.
  std::string report(std::string_view topic) const;
  nb::handle settings() const { return settings_; }

 private:
  struct Kept {
    std::unique_ptr<Script> script;
    int number;
    int64_t replays = 0;
    double wasted = 0;
  };

  // How long to go without recording. Calls with and without gradients have their own, since they fail apart.
  struct Patience {
    int debt = 0, stops = 0;
    int64_t misses_to_skip = 0;
    std::string stop, callers_line;  // of the last stop. A profile finds the line
  };

  PyObject* run(const Invocation& call);
  nb::object replay(const Invocation& call, std::string& engine_error);
  void note_outcome(const std::shared_ptr<Kept>& kept, const Script::Attempt& attempt);
  static void note_debt(Patience& patience);
  PyObject* record(const Invocation& call, Patience& patience);
  PyObject* call_through(const Invocation& call, bool inner_marks_pass) const;
  void report_stop(Patience& patience) const;
  void emit(Event event) const;

  ScriptOptions options_;
  bool is_module_;
  nb::object settings_;
  std::string name_;
  std::vector<std::string> parameter_names_;
  std::vector<std::shared_ptr<Kept>> scripts_;  // the last used first
  NumberHistory history_;
  std::array<Patience, 2> patience_;
  bool has_run_ = false, has_guests_ = false;
  int recorded_ = 0;
  std::string last_failure_, last_stop_;
};

}  // namespace tiercel::python
