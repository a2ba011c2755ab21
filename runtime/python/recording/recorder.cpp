#include "runtime/python/recording/recorder.h"

#include "jit/policy.h"
#include "runtime/python/host/shutdown.h"
#include "runtime/python/recording/recording.h"

namespace tiercel::python {
namespace {

// Takes the result, and gives what the program is to have in its place.
nb::object conclude(Recording& r, nb::object result) {
  const Pending pending = std::exchange(r.pending(), {});
  if (!result) return result;
  if (PyObject* expected = pending.result.value) {
    if (!result.is(expected) && !(r.library.is_constant(expected) && are_equal_constants(expected, result.ptr())))
      throw Stop{fmt::format("Python gave {} where {} was expected", describe(result.ptr()), describe(expected))};
    if (pending.result.stand_in) return nb::borrow(pending.result.stand_in);
  }
  if (pending.makes_result) r.objects.note_made(result.ptr());
  if (pending.finish) pending.finish(result);
  return result;
}

class Recorder final : public Observer {
 public:
  Recorder(Recording& r, Recorded& recorded, const RecordingRequest& request)
      : r_(r),
        recorded_(recorded),
        request_(request),
        glimpses_left_(request.on_module ? policy::kMostGlimpsedFrames : 0) {}

  bool entered(Frame frame) override {
    if (r_.pending().hides_frames || is_dynamos_tag(frame.code())) return false;
    if (glimpses_left_ > 0) note_module(frame);
    if (!r_.objects.is_known(frame.function())) {
      throw Stop{fmt::format("{} ran, and no instruction explains why", text_of(frame.code()->co_qualname))};
    }
    guard_function(r_, frame.function());
    if (frame.is_starting()) check_arguments(frame);
    r_.frames.push_back(frame);
    r_.pendings.emplace_back();
    return true;
  }

  void before(Frame frame, const Instruction& instruction, Stack stack) override {
    if (++instructions_ > policy::kMostWatchedInstructions) throw Stop{"it runs too many instructions"};
    model(r_, frame, instruction, stack);
  }

  void after(const Instruction& instruction, const Stack* stack) override {
    const Pending& pending = r_.pending();
    if (!stack && pending.must_succeed) throw Stop{"an op raised"};
    if (!stack || !(pending.result.value || pending.finish || pending.makes_result)) return void(conclude(r_, {}));
    if (instruction.action == Action::SetItem || instruction.action == Action::SetSlice)
      return void(conclude(r_, nb::none()));
    if (!has_result(instruction.action)) return void(conclude(r_, {}));
    int place = instruction.action == Action::UnpackRest ? instruction.arg : 0;
    if (instruction.pushes_pair) {
      if ((*stack)[0] && (*stack)[1]) return void(conclude(r_, {}));  // a method and its object
      place = (*stack)[0] ? 0 : 1;
    }
    nb::object result = conclude(r_, nb::borrow((*stack)[place]));
    if (!result.is((*stack)[place])) stack->replace(place, std::move(result));
  }

  void left(Frame frame, PyObject* value) override {
    r_.frames.pop_back();
    r_.pendings.pop_back();
    const bool is_generator = (frame.code()->co_flags & CO_GENERATOR) != 0;
    if (!value && is_generator && r_.pending().exhausted) std::exchange(r_.pending().exhausted, {})();
    if (!value) return;
    const auto consumed = r_.consumed_results.find(frame.function());
    if (!is_generator && consumed != r_.consumed_results.end() && !r_.pending().keeps_length) {
      use(r_, consumed->second, value);
    } else if (const auto given = r_.pending().given) {
      given(value);
    }
  }

  void stopped(std::string reason) override {
    std::string place = r_.place();
    if (!r_.frames.empty() && !place.starts_with(text_of(r_.frames.back().code()->co_filename)))
      place += ", in PyTorch's " + text_of(r_.frames.back().code()->co_qualname);
    recorded_.why_not = place.empty() ? std::move(reason) : fmt::format("{}: {}", place, reason);
    r_.frames.clear();
    request_.on_stop();
    for (const auto& [module, held] : modules_) request_.on_module(module);
  }

  bool glimpsed(Frame frame) override {
    if (glimpses_left_ <= 0) return false;
    --glimpses_left_;
    if (note_module(frame)) request_.on_module(frame.argument(0));
    return true;
  }

 private:
  // Once Dynamo has run, it notes every new module in a table. That only steers how it would trace one.
  bool is_dynamos_tag(PyCodeObject* code) const {
    return code->co_name == "tag"_s &&
           PyUnicode_Compare(code->co_filename, r_.library.fact("DYNAMOS_TAGGING"_s).ptr()) == 0;
  }

  static bool has_result(Action action) {
    return action != Action::StoreAttribute && action != Action::DeleteAttribute && action != Action::DeleteItem &&
           action != Action::Truth && action != Action::Iterate && action != Action::Raise &&
           action != Action::AddKeys && action != Action::Merge && action != Action::Contains;
  }

  // Returns whether it is the first call of a module.
  bool note_module(Frame frame) {
    return r_.library.fact("MODULE_CALL"_s).is(as_object(frame.code())) &&
           modules_.try_emplace(frame.argument(0), nb::borrow(frame.argument(0))).second;
  }

  // A signal's handler or a finalizer fails this, even if its function is known.
  void check_arguments(Frame frame) {
    const int count = frame.argument_count();
    for (int place = 0; place < count; ++place) {
      PyObject* const argument = frame.argument(place);
      const bool is_keywords = place == count - 1 && (frame.code()->co_flags & CO_VARKEYWORDS) != 0;
      if (is_keywords || Py_TYPE(argument) == r_.pending().instance_of) r_.objects.note_made(argument);
      r_.objects.require_known(argument);
    }
  }

  Recording& r_;
  Recorded& recorded_;
  const RecordingRequest& request_;
  int64_t glimpses_left_, instructions_ = 0;
  std::unordered_map<PyObject*, nb::object> modules_;
};

// Returns the values with stand-ins for those that vary.
std::vector<PyObject*> begin(Recording& r, const Invocation& invocation, const RecordingRequest& request) {
  const size_t named = invocation.keywords ? PyTuple_GET_SIZE(invocation.keywords) : 0;
  const size_t positional = invocation.values.size() - named;
  r.script.argument_count = invocation.values.size();
  r.script.keywords = nb::borrow(invocation.keywords);
  guard_modes(r);
  std::vector<PyObject*> values;
  Arguments arguments;
  for (size_t place = 0; place < invocation.values.size(); ++place) {
    PyObject* const keyword = place < positional ? nullptr : PyTuple_GET_ITEM(invocation.keywords, place - positional);
    r.script.reads.argument_names.push_back(keyword ? text_of(keyword)
                                            : place < request.parameter_names.size()
                                                ? request.parameter_names[place]
                                                : fmt::format("args[{}]", place - 1));
    const Seen seen = r.objects.argument(static_cast<int>(place), invocation.values[place]);
    values.push_back(seen.stand_in ? seen.stand_in : invocation.values[place]);
    if (keyword) arguments.keywords.emplace_back(keyword, values.back());
    if (!keyword && place > 0) arguments.positional.push_back(values.back());
  }
  if (request.is_module) {
    get_attribute(r, values.front(), "_call_impl"_s);
    r.pending() = {};
  } else {
    call(r, values.front(), arguments);
  }
  return values;
}

void finish(Recording& r, PyObject* result, const RecordingRequest& request) {
  require_state_restored(r);
  require_lazy_reads_unchanged(r);
  guard_inputs(r);
  r.objects.finish();
  write_steps(r, result);
  choose_growths(r);
  Script& script = r.script;
  script.reads.mark_used_results();
  script.reads.list[script.result].is_kept = true;
  for (const Slot slot : script.distinct) script.reads.list[slot].is_kept = true;
  for (const Script::Input& input : script.inputs) script.reads.list[input.slot].is_kept = true;
  r.graph.finish(request.name);
}

// Whether the work went through. An error of Python's that it meets may be Ctrl-C, so it is passed on.
template <typename Work>
bool goes_through(Recorded& recorded, const Work& work) {
  try {
    work();
    return true;
  } catch (Stop& stop) {
    recorded.why_not = std::move(stop.reason);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    recorded.why_not = fmt::format("Tiercel's own look at a value raised {}", Py_TYPE(error.value().ptr())->tp_name);
  } catch (const Error& error) {
    recorded.why_not = error.what();
  }
  return false;
}

}  // namespace

std::string Recording::place() const {
  if (frames.empty()) return {};
  PyObject* const folder = library.fact("TORCH_FOLDER"_s).ptr();
  const auto own = std::find_if(frames.rbegin(), frames.rend(), [&](Frame frame) {
    return PyUnicode_Tailmatch(frame.code()->co_filename, folder, 0, PY_SSIZE_T_MAX, -1) == 0;
  });
  const Frame frame = own == frames.rend() ? frames.back() : *own;
  return fmt::format("{}:{}", text_of(frame.code()->co_filename), frame.line());
}

std::string Recording::module() {
  for (auto frame = frames.rbegin(); frame != frames.rend(); ++frame) {
    if (!library.fact("MODULE_CALL"_s).is(as_object(frame->code())) || !objects.is_outside(frame->argument(0)))
      continue;
    const auto [entry, is_new] = module_paths.try_emplace(frame->argument(0));
    if (is_new) entry->second = objects.path_of(entry->first);
    return entry->second.starts_with("self.") ? entry->second.substr(5) : entry->second;
  }
  return {};
}

PyObject* call_plainly(const Invocation& call, bool is_module) {
  const size_t count = call.values.size() - (call.keywords ? PyTuple_GET_SIZE(call.keywords) : 0);
  return sleeping_if_ended([&] {
    return is_module ? PyObject_VectorcallMethod("_call_impl"_s, call.values.data(), count, call.keywords)
                     : PyObject_Vectorcall(call.values.front(), call.values.data() + 1, count - 1, call.keywords);
  });
}

Recorded record(const Invocation& call, const RecordingRequest& request) {
  Recorded recorded;
  auto script = std::make_unique<Script>();
  script->options = request.options;
  std::optional<nb::python_error> raised;
  {
    Recording r(*script, request.history);
    std::vector<PyObject*> values;
    // Another thread may have taken the hooks while Python ran here.
    const bool is_watched = goes_through(recorded, [&] { values = begin(r, call, request); }) && Hooks::are_free();
    if (!is_watched) {
      recorded.result = nb::steal(call_plainly(call, request.is_module));
    } else {
      Recorder recorder(r, recorded, request);
      const Watcher watcher(recorder);
      recorded.result = nb::steal(call_plainly({values, call.keywords}, request.is_module));
    }
    if (!recorded.result) {
      raised.emplace();
      if (recorded.why_not.empty()) recorded.why_not = "the call raised";
    } else if (recorded.why_not.empty() && is_watched &&
               goes_through(recorded, [&] { finish(r, conclude(r, recorded.result).ptr(), request); })) {
      recorded.script = std::move(script);
    }
  }
  script.reset();
  if (raised) raised->restore();
  return recorded;
}

}  // namespace tiercel::python
