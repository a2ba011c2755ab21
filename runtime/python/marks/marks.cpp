#include "runtime/python/marks/marks.h"

#include <nanobind/stl/string_view.h>

#include "runtime/python/host/errors.h"
#include "runtime/python/host/torch_host.h"
#include "runtime/python/marks/site.h"

namespace tiercel::python {
namespace {

struct Mark {
  PyObject head;
  vectorcallfunc vectorcall;
  PyObject* function;  // a module's mark holds no module, and so keeps none alive
  PyObject *dict, *weak_references;
  Site* site;
  bool is_guest;
};

Mark& mark_of(PyObject* object) { return *reinterpret_cast<Mark*>(object); }

nb::object helper(const char* name) { return nb::module_::import_("tiercel._jit").attr(name); }

// It is whichever module is being called, since a copy of a module's dict shares its mark.
PyObject* calling_module() {
  static const nb::handle module_call = helper("MODULE_CALL").release();
  PyFrameObject* const caller = PyEval_GetFrame();
  if (!caller || !module_call.is(as_object(Frame(caller).code()))) fail("a module's mark is called only by the module");
  return Frame(caller).argument(0);
}

PyObject* call_mark(PyObject* self, PyObject* const* args, size_t flags, PyObject* keywords) noexcept {
  return raising_in_python([&] {
    const Mark& mark = mark_of(self);
    if (keywords && PyTuple_GET_SIZE(keywords) == 0) keywords = nullptr;
    const nb::object held = nb::borrow(self);  // the call may take the mark off its module
    boost::container::small_vector<PyObject*, 8> values = {mark.function ? mark.function : calling_module()};
    values.insert(values.end(), args, args + PyVectorcall_NARGS(flags) + (keywords ? PyTuple_GET_SIZE(keywords) : 0));
    const Invocation call{{values.data(), values.size()}, keywords};
    return mark.is_guest && !ThreadMarks::get().serves_guests ? call_plainly(call, true) : (*mark.site)(call);
  });
}

PyObject* bind_to(PyObject* self, PyObject* object, PyObject* /*type*/) {
  const bool binds = object && object != Py_None && PyFunction_Check(mark_of(self).function);
  return binds ? PyMethod_New(self, object) : Py_NewRef(self);
}

int traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  Py_VISIT(mark_of(self).function);
  Py_VISIT(mark_of(self).dict);
  return 0;
}

void deallocate(PyObject* self) {
  PyTypeObject* const type = Py_TYPE(self);
  PyObject_GC_UnTrack(self);
  PyObject_ClearWeakRefs(self);
  delete mark_of(self).site;
  Py_XDECREF(mark_of(self).function);
  Py_XDECREF(mark_of(self).dict);
  type->tp_free(self);
  Py_DECREF(type);
}

PyObject* reduce(PyObject* self, PyObject* /*unused*/) noexcept {
  return raising_in_python(
      [&] { return helper("reduce_mark")(nb::handle(self), mark_of(self).site->settings()).release().ptr(); });
}

nb::object make_type(const char* name, bool is_function) {
  static std::array members = {PyMemberDef{"__vectorcalloffset__", T_PYSSIZET, offsetof(Mark, vectorcall), READONLY},
                               PyMemberDef{"__dictoffset__", T_PYSSIZET, offsetof(Mark, dict), READONLY},
                               PyMemberDef{"__weaklistoffset__", T_PYSSIZET, offsetof(Mark, weak_references), READONLY},
                               PyMemberDef{"_function", T_OBJECT, offsetof(Mark, function), READONLY},
                               PyMemberDef{"is_guest", T_BOOL, offsetof(Mark, is_guest), READONLY},
                               PyMemberDef{}};
  static std::array methods = {PyMethodDef{"__reduce__", reduce, METH_NOARGS}, PyMethodDef{}};
  static std::array computed = {PyGetSetDef{"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict},
                                PyGetSetDef{}};
  std::vector<PyType_Slot> slots = {{Py_tp_members, members.data()},
                                    {Py_tp_methods, methods.data()},
                                    {Py_tp_getset, computed.data()},
                                    {Py_tp_call, reinterpret_cast<void*>(PyVectorcall_Call)},
                                    {Py_tp_traverse, reinterpret_cast<void*>(traverse)},
                                    {Py_tp_dealloc, reinterpret_cast<void*>(deallocate)}};
  if (is_function) slots.push_back({Py_tp_descr_get, reinterpret_cast<void*>(bind_to)});
  slots.push_back({});
  PyType_Spec spec{
      name, sizeof(Mark), 0,
      Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION,
      slots.data()};
  return checked(PyType_FromSpec(&spec));
}

nb::object make_mark(nb::handle type, nb::handle function, const nb::object& settings, bool is_guest) {
  const ScriptOptions options{.tier_name = std::string(nb::cast<std::string_view>(settings.attr("tier"))),
                              .engine = Options{.tier = tier_named(nb::cast<std::string_view>(settings.attr("tier"))),
                                                .skips_interpreter = true,
                                                .fallback = nb::cast<bool>(settings.attr("fallback"))},
                              .freezes = nb::cast<bool>(settings.attr("freeze")),
                              .checks = nb::cast<bool>(settings.attr("check"))};
  nb::object object = checked(PyType_GenericAlloc(as_type(type.ptr()), 0));
  Mark& mark = mark_of(object.ptr());
  mark.vectorcall = call_mark;
  mark.function = function.inc_ref().ptr();
  mark.site = new Site(options, !function, settings);
  mark.is_guest = is_guest;
  return object;
}

// An `lru_cache` shows its dict only to the collector, after the results that it holds and before its own attributes.
PyObject* cache_of(PyObject* /*module*/, PyObject* wrapper) {
  struct Search {
    PyObject *attributes, *found;
  } search{field_at(wrapper, Py_TYPE(wrapper)->tp_dictoffset), Py_None};
  const auto visit = [](PyObject* referent, void* state) {
    auto& own = *static_cast<Search*>(state);
    if (PyDict_CheckExact(referent) && referent != own.attributes) own.found = referent;
    return 0;
  };
  Py_TYPE(wrapper)->tp_traverse(wrapper, visit, &search);
  return Py_NewRef(search.found);
}

}  // namespace

void bind_marks(nb::module_& m) {
  const nb::handle function_mark = make_type("tiercel._core.FunctionMark", true).release();
  const nb::handle module_mark = make_type("tiercel._core.ModuleMark", false).release();
  m.attr("FunctionMark") = function_mark;
  m.attr("ModuleMark") = module_mark;
  m.def("mark_function", [=](nb::handle function, const nb::object& settings) {
    return make_mark(function_mark, function, settings, false);
  });
  m.def("mark_module",
        [=](const nb::object& settings, bool is_guest) { return make_mark(module_mark, {}, settings, is_guest); });
  m.def("report_of_mark",
        [](nb::handle mark, std::string_view topic) { return lenient_str(mark_of(mark.ptr()).site->report(topic)); });
  m.def("can_watch", [](nb::handle probe) { return Hooks::fit_this_build(probe.ptr()); });
  m.def("count_disabling", [](int change) { ThreadMarks::get().disabled += change; });
  m.def("mark_reports_during", [](const nb::callable& work, const nb::dict& reports) {
    struct Restore {
      ~Restore() { ThreadMarks::get().reports = before; }
      nb::handle before;
    } const restore{std::exchange(ThreadMarks::get().reports, reports)};
    work();
  });
  static std::array functions = {PyMethodDef{"cache_of", cache_of, METH_O}, PyMethodDef{}};
  if (PyModule_AddFunctions(m.ptr(), functions.data()) != 0) throw nb::python_error();
}

}  // namespace tiercel::python
