// What a call reaches: Python code, which is watched, or C code, which must have a rule.
#include "runtime/python/recording/recording.h"

namespace tiercel::python {
namespace {

Arguments with_first(PyObject* first, const Arguments& arguments) {
  Arguments longer = arguments;
  longer.positional.insert(longer.positional.begin(), first);
  return longer;
}

Arguments without_first(const Arguments& arguments) {
  Arguments shorter = arguments;
  shorter.positional.erase(shorter.positional.begin());
  return shorter;
}

void call_by_rule(Recording& r, PyObject* callee, const Arguments& arguments) {
  const Rule& rule = r.library.rule_for(callee);
  if (!rule.handler || arguments.positional.size() < rule.least_arguments) refuse_call(callee);
  // CPython is about to raise. None stands for an instance that is yet to be made.
  if (is_c_method(callee) &&
      (arguments.positional.empty() ||
       (!PyObject_TypeCheck(arguments.positional[0], PyDescr_TYPE(callee)) && !r.pending().instance_of)))
    refuse_call(callee);
  for (PyObject* argument : arguments.positional) r.objects.require_known(argument);
  rule.handler(r, {callee, rule, arguments});
}

void construct(Recording& r, PyTypeObject* type, const Arguments& arguments) {
  require_instances_are_simple(r, type);
  r.pending().instance_of = type;
  PyObject* const allocate = r.objects.lookup(type, "__new__"_s).value;
  call(r, allocate, with_first(as_object(type), arguments));
  PyObject* const initialize = r.objects.lookup(type, "__init__"_s).value;
  if (!PyFunction_Check(initialize) && !is_c_method(initialize)) refuse_call(initialize);
  call(r, initialize, with_first(Py_None, arguments));
  r.pending().makes_result = true;
}

void call_builtin(Recording& r, PyObject* callee, const Arguments& arguments) {
  PyObject* const method = r.library.unbound(callee);
  if (!method) return call_by_rule(r, callee, arguments);
  if (r.objects.is_outside(callee)) r.objects.ask(r.library.fact("getattr"_s), {callee, "__qualname__"_s});
  PyObject* const self = r.objects.field(callee, offsetof(PyCFunctionObject, m_self), "__self__"_s).value;
  call_by_rule(r, method, with_first(self, arguments));
}

void call_partial(Recording& r, const Call& given) {
  PyObject *const first = member(r, given.at(0), "args"_s), *const named = member(r, given.at(0), "keywords"_s);
  Arguments arguments = without_first(given.arguments);
  arguments.positional.insert(arguments.positional.begin(), items_in(first).begin(), items_in(first).end());
  if (!r.objects.is_outside(given.at(0))) r.objects.note_made(named);
  r.objects.contents(named);
  for (const auto [name, value] : nb::borrow<nb::dict>(named)) {
    if (!given.keyword(name.ptr())) arguments.keywords.emplace_back(name.ptr(), value.ptr());
  }
  call(r, member(r, given.at(0), "func"_s), arguments);
}

void call_module_mark(Recording& r, const Call& /*call*/) {
  if (r.frames.empty() || !r.library.fact("MODULE_CALL"_s).is(as_object(r.frames.back().code())))
    throw Stop{"it calls a module's mark itself"};
  get_attribute(r, r.frames.back().argument(0), "_call_impl"_s);
  r.pending() = {};
}

// The guard is that the entry is still there. To call it is then harmless, and keeps the entry from being evicted.
void call_cached(Recording& r, const Call& call) {
  const Arguments arguments = without_first(call.arguments);
  std::vector<PyObject*> values = arguments.positional, names;
  for (const auto& [name, value] : arguments.keywords) names.push_back(name), values.push_back(value);
  for (PyObject* value : values) use(r, Use::Key, value);
  r.objects.adopt(r.library.fact("KEYWORD_SEPARATOR"_s).ptr());
  const nb::object keywords = tuple_with(names);
  const nb::object key = r.library.fact("cache_key"_s)(nb::handle(call.at(0)), tuple_with(values), keywords);
  PyObject* const cache = r.objects.ask(r.library.fact("cache_of"_s), {call.at(0)}).value;
  if (!cache || r.objects.ask(r.library.fact("has_key"_s), {cache, key.ptr()}).value != Py_True)
    throw Stop{"it fills an lru_cache"};
  r.objects.ask(call.at(0), values, names.empty() ? nullptr : keywords.ptr());
  r.pending().hides_frames = true;
}

}  // namespace

void refuse_call(PyObject* callee) {
  throw Stop{fmt::format("it calls {}", text_of(Library::get().fact("name_of"_s)(nb::handle(callee)).ptr()))};
}

void require_instances_are_simple(Recording& r, PyTypeObject* type) {
  if (r.objects.lookup(type, "__del__"_s).value)
    throw Stop{fmt::format("it makes a {}, which has __del__", type->tp_name)};
}

void guard_function(Recording& r, PyObject* function) {
  if (!r.objects.is_outside(function)) return r.objects.require_known(function);
  if (!r.guarded_functions.insert(function).second) return;
  const auto read = [&](Py_ssize_t offset, PyObject* name) { return r.objects.field(function, offset, name).value; };
  read(offsetof(PyFunctionObject, func_code), "__code__"_s);
  read(offsetof(PyFunctionObject, func_globals), "__globals__"_s);
  read(offsetof(PyFunctionObject, func_builtins), "__builtins__"_s);
  read(offsetof(PyFunctionObject, func_closure), "__closure__"_s);
  read(offsetof(PyFunctionObject, func_defaults), "__defaults__"_s);
  if (PyObject* defaults = read(offsetof(PyFunctionObject, func_kwdefaults), "__kwdefaults__"_s))
    r.objects.contents(defaults);
}

void call(Recording& r, PyObject* callee, const Arguments& arguments) {
  const Nesting level;
  if (!callee) return;
  if (PyFunction_Check(callee)) return guard_function(r, callee);
  if (PyMethod_Check(callee))
    return call(r, member(r, callee, "__func__"_s), with_first(member(r, callee, "__self__"_s), arguments));
  if (PyCFunction_Check(callee)) return call_builtin(r, callee, arguments);
  if (is_c_method(callee) || r.library.is_a(callee, "OpOverload"_s) || r.library.is_a(callee, "OpOverloadPacket"_s))
    return call_by_rule(r, callee, arguments);
  if (PyInstanceMethod_Check(callee)) return call(r, PyInstanceMethod_GET_FUNCTION(callee), arguments);
  if (r.library.is_a(callee, "MethodWrapperType"_s)) {
    PyObject* const wrapper = r.objects.field(callee, sizeof(PyObject), "__wrapper__"_s).value;
    return call_by_rule(r, wrapper, with_first(member(r, callee, "__self__"_s), arguments));
  }
  const bool is_c_type =
      PyType_Check(callee) && (is_immutable(as_type(callee)) || r.library.fact("InferenceMode"_s).is(callee));
  if (is_c_type && r.library.rule_for(callee).handler) return call_by_rule(r, callee, arguments);
  r.objects.require_known(callee);
  PyObject* const method = r.objects.lookup(Py_TYPE(callee), "__call__"_s).value;
  if (method && is_c_method(method) && !r.library.rule_for(method).handler) refuse_call(callee);
  call(r, method, with_first(callee, arguments));
}

PyObject* call_special(Recording& r, PyObject* name, const Arguments::List& arguments) {
  r.objects.require_known(arguments.front());
  PyObject* const method = r.objects.lookup(Py_TYPE(arguments.front()), name).value;
  if (!method || method == Py_None) return method;
  if (!PyFunction_Check(method) && !is_c_method(method) && !PyInstanceMethod_Check(method)) refuse_call(method);
  call(r, method, {arguments});
  return method;
}

const Handlers& call_handlers() {
  static const Handlers handlers = {
      {"uses", apply_uses},
      {"construct",
       [](Recording& r, const Call& given) { construct(r, as_type(given.at(0)), without_first(given.arguments)); }},
      {"partial", call_partial},
      // The detail names the member that holds what it calls.
      {"wrapper",
       [](Recording& r, const Call& given) {
         call(r, member(r, given.at(0), given.rule.detail.ptr()), without_first(given.arguments));
       }},
      {"own_call", [](Recording& r, const Call& given) { call(r, given.at(0), without_first(given.arguments)); }},
      {"module_mark", call_module_mark},
      {"cached", call_cached}};
  return handlers;
}

}  // namespace tiercel::python
