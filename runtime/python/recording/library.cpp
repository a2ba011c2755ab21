#include "runtime/python/recording/library.h"

#include <nanobind/stl/string.h>

#include "runtime/python/recording/recording.h"

namespace tiercel::python {
namespace {

Handler handler_named(const std::string& name) {
  for (const auto handlers : {attribute_handlers, call_handlers, container_handlers, fold_handlers, number_handlers,
                              op_handlers, padded_handlers, state_handlers, tensor_handlers}) {
    if (const auto found = handlers().find(name); found != handlers().end()) return found->second;
  }
  bug("there is no handler named " + name);
}

Rule rule_from(nb::handle given) {
  if (given.is_none()) return {};
  const auto use_of = [](nb::handle use) { return static_cast<Use>(nb::cast<int>(use)); };
  Rule rule{.handler = handler_named(nb::cast<std::string>(given.attr("handler"))),
            .name = nb::cast<std::string>(given.attr("name")),
            .least_arguments = nb::cast<size_t>(given.attr("least_arguments")),
            .writes = nb::cast<bool>(given.attr("writes")),
            .detail = given.attr("detail")};
  for (const nb::handle use : given.attr("uses")) rule.uses.push_back(use_of(use));
  for (const nb::handle pair : given.attr("keyword_uses")) rule.keyword_uses.emplace_back(pair[0], use_of(pair[1]));
  return rule;
}

}  // namespace

PyObject* Call::keyword(PyObject* name) const {
  for (const auto& [given, value] : arguments.keywords) {
    if (PyUnicode_Compare(given, name) == 0) return value;
  }
  return nullptr;
}

Library::Library()
    : facts_(nb::module_::import_("tiercel._recording.facts").attr("FACTS")),
      tensor_type_(as_type(fact("Tensor"_s).ptr())),
      parameter_type_(as_type(fact("Parameter"_s).ptr())),
      decoded_type_(as_type(fact("DecodedWeight"_s).ptr())) {
  for (const nb::handle type : fact("CONSTANT_TYPES"_s)) constant_types_.insert(as_type(type.ptr()));
}

Library& Library::get() {
  // Never destroyed, since its objects must not outlive Python. Not under a static's lock, since an import lets other
  // threads run.
  static Library* library = nullptr;
  if (!library) library = new Library;
  return *library;
}

const Rule& Library::rule_for(PyObject* callable) {
  // A class method is a new object each time.
  const auto* function = PyCFunction_Check(callable) ? reinterpret_cast<PyCFunctionObject*>(callable) : nullptr;
  using Key = decltype(rules_)::key_type;
  const Key key = function ? Key(function->m_ml, function->m_self) : Key(callable, nullptr);
  if (const auto found = rules_.find(key); found != rules_.end()) return found->second.second;
  Rule rule = rule_from(fact("rule_for"_s)(nb::handle(callable)));
  return rules_.try_emplace(key, nb::borrow(callable), std::move(rule)).first->second.second;
}

bool Library::is_constant(PyObject* object) {
  if (PyType_Check(object)) return is_immutable(as_type(object));
  return PyCFunction_Check(object) ? !unbound(object) : constant_types_.contains(Py_TYPE(object));
}

PyObject* Library::unbound(PyObject* function) {
  const auto& own = *reinterpret_cast<PyCFunctionObject*>(function);
  if (!own.m_self || PyModule_Check(own.m_self)) return nullptr;
  if (const auto found = methods_.find(own.m_ml); found != methods_.end()) return found->second;
  for (PyObject* type : items_in(Py_TYPE(own.m_self)->tp_mro)) {
    PyObject* const method = PyDict_GetItemString(dict_of_class(as_type(type)).ptr(), own.m_ml->ml_name);
    if (method && Py_IS_TYPE(method, &PyMethodDescr_Type) &&
        reinterpret_cast<PyMethodDescrObject*>(method)->d_method == own.m_ml)
      return methods_[own.m_ml] = Py_NewRef(method);
  }
  return nullptr;
}

}  // namespace tiercel::python
