#include "runtime/python/tool_bindings.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "runtime/profile/exports.h"
#include "runtime/profile/report.h"
#include "runtime/profile/summary.h"
#include "runtime/profile/tables.h"
#include "runtime/python/graph_bindings.h"
#include "runtime/python/host/python_object.h"
#include "runtime/shell/completion.h"
#include "runtime/shell/history_file.h"
#include "runtime/shell/shell.h"

namespace tiercel::python {
namespace {

TorchHost& host() { return TorchHost::instance(TorchHost::Mode::Direct); }

std::string path_of(const nb::bytes& path) { return {path.c_str(), path.size()}; }

// The last report of each function that `work` calls, in the order of their first calls.
nb::list reports_during(const nb::callable& work) {
  std::vector<std::pair<std::string, std::string>> reports;
  {
    const auto receive = [&](const Event& event) {
      if (event.kind != Event::Kind::Report) return;
      const auto found =
          std::ranges::find(reports, event.function, [](const auto& each) -> std::string_view { return each.first; });
      (found == reports.end() ? reports.emplace_back(event.function, "") : *found).second = event.detail;
    };
    const Subscription subscription(receive, explanation_of);
    work();
  }
  nb::list pairs;
  for (const auto& [name, text] : reports)
    pairs.append(nb::make_tuple(lenient_str(name), lenient_str(printable(text))));
  return pairs;
}

// A context that tells any profile of the time spent in it.
struct Spending {
  Event::Activity activity;
  std::string function, reason, place;
  Stopwatch stopwatch{false};

  void enter() { stopwatch = Stopwatch(is_wanted(Extra::Timings)); }
  void exit(const nb::args&) const {
    if (!stopwatch.is_running()) return;
    emit({.kind = Event::Kind::Spent,
          .function = function,
          .lap = stopwatch.lap(),
          .reason = reason,
          .place = place,
          .activity = activity});
  }
};

void bind_profile(nb::module_& m) {
  nb::class_<Spending>(m, "Spending").def("__enter__", &Spending::enter).def("__exit__", &Spending::exit);
  m.def("translating", [](const std::string& function) { return Spending{Event::Activity::Translating, function}; });
  m.def("running_whole", [](const std::string& function, const std::string& reason, const std::string& place) {
    return Spending{Event::Activity::RunningWhole, function, reason, place};
  });
  nb::class_<Profile>(m, "Profile")
      .def("__init__", [](Profile* self, int threads) { new (self) Profile(Caller::Python, threads); })
      .def("start", &Profile::start)
      .def("stop", &Profile::stop)
      .def("now", &Profile::now)
      .def("note", &Profile::note)
      .def("functions",
           [](const Profile& self) {
             nb::list names;
             for (const auto& [name, function] : self.data().functions) names.append(lenient_str(name));
             return names;
           })
      .def("text",
           [](const Profile& self) { return lenient_str(summary_of(self.data(), known_roofline(host().threads()))); })
      .def("incidents", [](const Profile& self) { return lenient_str(incidents_of(self.data())); })
      .def("save", [](const Profile& self, const nb::bytes& path) {
        save_profile(self.data(), host().threads(), path_of(path));
      });
  m.def("reports_during", &reports_during);
  m.def("measure_roofline", [](int threads) {
    const Roofline limits = measure_roofline(threads);
    return nb::make_tuple(limits.gigaflops, limits.gigabytes);
  });
}

void construct_shell(Shell* self, const nb::dict& variables, nb::handle default_float, const nb::callable& result,
                     const nb::callable& error) {
  const auto message_of = [](const std::exception& thrown) -> std::string {
    const auto* raised = dynamic_cast<const nb::python_error*>(&thrown);
    return raised ? nb::str(raised->value()).c_str() : thrown.what();
  };
  new (self) Shell(host(), {.default_float = dtype_of(default_float).value()},
                   {[result](const std::string& text) { result(lenient_str(text)); },
                    [error](const std::string& text) { error(lenient_str(text)); }, message_of},
                   std::make_shared<PythonObject>(variables, host()));
}

void define_marked(Shell& self, const std::string& name, const nb::callable& function, const nb::callable& report) {
  const auto call = [function](const Value::List& args, const Host::Keywords& kwargs) {
    nb::dict named;
    for (const auto& [keyword, value] : kwargs) named[keyword.c_str()] = host().to_python(value);
    return host().from_python(function(*host().to_python({args}), **named));
  };
  self.session().define(name, Session::HostFunction{call, [report](const std::string& topic) {
                                                      return nb::cast<std::string>(report(topic));
                                                    }});
}

void bind_shell(nb::module_& m) {
  nb::class_<Shell>(m, "Shell")
      .def("__init__", &construct_shell)
      .def("load", [](Shell& self, const nb::bytes& path) { self.load(path_of(path)); })
      .def("define", [](Shell& self, const std::string& name,
                        std::shared_ptr<Model> model) { self.session().define(name, std::move(model)); })
      .def("define", [](Shell& self, const std::string& name,
                        const Graph& graph) { self.session().define(name, program_of(graph)); })
      .def("define_marked", &define_marked)
      .def("set_interactive", &Shell::set_interactive)
      .def("prompt", &Shell::prompt)
      .def("feed", &Shell::feed)
      .def("finish", &Shell::finish)
      .def("cancel", &Shell::cancel)
      .def("complete", [](Shell& self, const std::string& line) {
        auto [start, words] = complete(self.session(), line);
        for (std::string& word : words) word.insert(0, line, 0, start);
        return words;
      });
  m.attr("shell_greeting") = kShellGreeting;
  m.def("history_file", [] { return history_file("python-history").string(); });
}

}  // namespace

void bind_tools(nb::module_& m) {
  bind_profile(m);
  bind_shell(m);
}

}  // namespace tiercel::python
