// State that C code keeps: PyTorch's modes, context variables, the table of modules and the filters of warnings.
#include "runtime/python/recording/recording.h"

namespace tiercel::python {
namespace {

// A question is a tuple of a function and its arguments.
Seen ask(Recording& r, nb::handle question) {
  const auto parts = items_in(question.ptr());
  return r.objects.ask(parts.front(), parts.subspan(1));
}

bool note_once(std::vector<nb::object>& groups, nb::handle group) {
  if (std::ranges::any_of(groups, [&](const nb::object& known) { return known.is(group); })) return false;
  groups.push_back(nb::borrow(group));
  return true;
}

// All of a mode's questions are asked before the call can change any answer.
void guard_group(Recording& r, nb::handle group) {
  if (!note_once(r.modes.asked, group)) return;
  for (const nb::handle question : group) ask(r, question);
}

void read_state(Recording& r, const Call& call) {
  std::vector<PyObject*> values = call.arguments.positional, names;
  for (const auto& [name, value] : call.arguments.keywords) names.push_back(name), values.push_back(value);
  r.objects.ask(call.callee, values, names.empty() ? nullptr : tuple_with(names).ptr());
  r.pending().hides_frames = true;
}

void read_mode(Recording& r, const Call& call) {
  apply_uses(r, call);
  guard_group(r, call.rule.detail);
  if (r.modes.changed.empty()) read_state(r, call);
}

void change_mode(Recording& r, const Call& call) {
  apply_uses(r, call);
  guard_group(r, call.rule.detail);
  note_once(r.modes.changed, call.rule.detail);
  if (call.rule.name == "gradients") r.modes.guards_gradients = r.modes.guards_gradients || call.at(0) == Py_True;
  r.modes.has_inference_block = r.modes.has_inference_block || call.rule.name == "inference";
  if (call.rule.name == "inference" && call.at(0) == Py_False) r.modes.guards_gradients = true;
}

bool has_set(Recording& r, PyObject* variable) {
  return std::ranges::any_of(r.context_variables, [&](const auto& set) { return set.first.is(variable); });
}

void get_variable(Recording& r, const Call& call) {
  // Whether it has a value does not depend on the default that the call gives.
  if (has_set(r, call.at(0))) return;
  r.objects.keep_distinct(call.at(0));
  r.objects.ask(call.callee, std::array{call.at(0), r.library.fact("NO_VALUE"_s).ptr()});
  r.objects.ask(call.callee, std::array{call.at(0)});
}

nb::object value_of_variable(Recording& r, nb::handle variable) {
  return variable.attr("get")(r.library.fact("NO_VALUE"_s));
}

void set_variable(Recording& r, const Call& call) {
  if (!has_set(r, call.at(0))) {
    get_variable(r, {r.library.fact("get_variable"_s).ptr(), call.rule, call.arguments});
    r.context_variables.emplace_back(nb::borrow(call.at(0)), value_of_variable(r, call.at(0)));
  }
  r.open_tokens += call.rule.name == "set" ? 1 : -1;
  if (r.objects.is_outside(call.at(1)) && call.rule.name != "set")
    throw Stop{"it resets a context variable that it did not set"};
  r.pending().makes_result = r.pending().must_succeed = true;
}

// A replay warns again, from the same place. While the filters are the same, that cannot raise.
void warn(Recording& r, const Call& call) {
  PyObject* const message = call.at(0) ?: call.keyword("message"_s);
  PyObject* const category = call.at(1) ?: call.keyword("category"_s) ?: Py_None;
  PyObject* const level = call.at(2) ?: call.keyword("stacklevel"_s);
  if (!message || !PyUnicode_CheckExact(message) || call.size() > 3 || call.keyword("source"_s) ||
      call.keyword("skip_file_prefixes"_s) || (level && !PyLong_CheckExact(level)))
    refuse_call(call.callee);
  if (level) r.graph.pin(level);
  PyObject* const module = r.library.fact("warnings"_s).ptr();
  r.objects.adopt(module);
  use(r, Use::Plain, r.objects.item(r.objects.dict_of(module), "filters"_s).value ?: Py_None);
  const int64_t up = std::max<int64_t>(level ? nb::cast<int64_t>(nb::handle(level)) : 1, 1);
  if (up > std::ssize(r.frames)) {
    r.warnings.push_back({nb::borrow(call.callee),
                          nb::make_tuple(nb::handle(message), nb::handle(category), up - std::ssize(r.frames))});
  } else {
    const Frame frame = r.frames.end()[-up];
    r.warnings.push_back(
        {nb::borrow(r.library.fact("warn_at"_s)),
         nb::make_tuple(nb::handle(message), nb::handle(category), nb::handle(frame.code()->co_filename), frame.line(),
                        nb::handle(frame.globals()))});
  }
  r.pending() = {.must_succeed = true, .hides_frames = true};
}

// Whether any of the arguments has `__torch_function__`. No mode is on, or this would not be recorded.
void has_torch_function(Recording& r, const Call& call) {
  const bool is_packed = call.rule.name == "packed";
  if (is_packed && !is_sequence(call.at(0))) refuse_call(call.callee);
  if (is_packed) use(r, Use::Whole, call.at(0));
  const Arguments::List& given = call.arguments.positional;
  for (PyObject* item : is_packed ? items_in(call.at(0)) : std::span(given.data(), given.size())) {
    if (r.library.is_tensor(item) || is_immutable(Py_TYPE(item))) continue;
    get_attribute(r, item, "__torch_function__"_s);
    r.pending() = {};
  }
}

}  // namespace

void guard_modes(Recording& r) {
  const auto is_on = [&](PyObject* name) { return r.objects.ask(r.library.fact(name), {}).value == Py_True; };
  r.modes.guards_gradients = r.modes.had_gradients = is_on("is_grad_enabled"_s);
  r.modes.has_autocast = r.modes.had_autocast = is_on("is_any_autocast_enabled"_s);
  if (r.modes.had_autocast) guard_group(r, r.library.fact("AUTOCAST"_s));
  // `x.cuda()` and a plain "cuda" are recorded as the GPU that they meant.
  if (r.library.fact("uses_several_gpus"_s)().is(Py_True)) {
    const nb::handle chosen_gpu = r.library.fact("chosen_gpu"_s);
    r.objects.adopt(chosen_gpu.ptr());
    r.objects.ask(chosen_gpu, {});
  }
  const Value dtype = TorchHost::instance(TorchHost::Mode::Captured)
                          .from_python(r.objects.ask(r.library.fact("get_default_dtype"_s), {}).value);
  r.script.options.engine.default_float = std::get<DType>(*dtype.literal());
}

void require_state_restored(Recording& r) {
  for (const nb::object& group : r.modes.changed) {
    for (const nb::handle question : group) {
      const auto parts = items_in(question.ptr());
      if (!checked(PyObject_Vectorcall(parts.front(), parts.data() + 1, parts.size() - 1, nullptr))
               .is(ask(r, question).value))
        throw Stop{"it leaves one of PyTorch's modes changed"};
    }
  }
  const auto is_restored = [&](const auto& set) { return value_of_variable(r, set.first).is(set.second); };
  if (r.open_tokens != 0 || !std::ranges::all_of(r.context_variables, is_restored))
    throw Stop{"it leaves a context variable set"};
}

void import_module(Recording& r, Frame frame, PyObject* name, PyObject* level) {
  if (!PyCFunction_Check(r.objects.item(frame.builtins(), "__import__"_s).value ?: Py_None))
    throw Stop{"`__import__` is not Python's own"};
  PyObject* const package =
      PyObject_IsTrue(level) > 0 ? r.objects.item(frame.globals(), "__package__"_s).value : nullptr;
  PyObject* const modules = PyImport_GetModuleDict();
  r.objects.adopt(modules);
  for (const nb::handle each :
       r.library.fact("modules_of_import"_s)(nb::handle(name), nb::handle(package ?: Py_None), nb::handle(level))) {
    if (!r.objects.item(modules, each.ptr()).value) throw Stop{fmt::format("it imports {}", text_of(each.ptr()))};
  }
  r.pending().hides_frames = true;
}

const Handlers& state_handlers() {
  static const Handlers handlers = {{"ask", read_state},
                                    {"read_mode", read_mode},
                                    {"change_mode", change_mode},
                                    {"get_variable", get_variable},
                                    {"set_variable", set_variable},
                                    {"warn", warn},
                                    {"has_torch_function", has_torch_function}};
  return handlers;
}

}  // namespace tiercel::python
