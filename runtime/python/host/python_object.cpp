#include "runtime/python/host/python_object.h"

namespace tiercel::python {
namespace {

// The methods whose behaviour is known. Held for good, since they must not outlive Python.
struct Methods {
  nb::object module = nb::module_::import_("torch.nn").attr("Module");
  nb::str get_name{"__getattribute__"}, fallback_name{"__getattr__"}, set_name{"__setattr__"};
  nb::object tuple_field = nb::module_::import_("collections").attr("_tuplegetter");
};

const Methods& methods() {
  static const Methods* instance = nullptr;  // the GIL guards it; a static's own lock could deadlock with the GIL
  if (!instance) instance = new Methods;
  return *instance;
}

nb::handle on_class(nb::handle type, nb::handle name) {
  return _PyType_Lookup(reinterpret_cast<PyTypeObject*>(type.ptr()), name.ptr());
}

bool is_generic(nb::handle method, void* generic) {
  return method && Py_IS_TYPE(method.ptr(), &PyWrapperDescr_Type) &&
         reinterpret_cast<PyWrapperDescrObject*>(method.ptr())->d_wrapped == generic;
}

void require_success(int status) {
  if (status != 0) throw nb::python_error();
}

}  // namespace

PythonObject::PythonObject(nb::handle object, const TorchHost& host) : object_(nb::borrow(object)), host_(host) {
  // A subclass may override anything, so it is an instance whose items only Python can reach.
  if (PyList_CheckExact(object.ptr())) kind_ = ObjectKind::List;
  if (PyDict_CheckExact(object.ptr())) kind_ = ObjectKind::Dict;
}

bool PythonObject::is_plain(Access access, const Literal& key, Use use) const {
  if (access == Access::Item) return kind_ != ObjectKind::Instance;
  return !std::get<std::string>(key).starts_with("__") && is_plain_attribute(host_.to_python({key}), use);
}

bool PythonObject::is_plain_attribute(const nb::object& name, Use use) const {
  const Methods& known = methods();
  const nb::handle type = object_.type();
  const nb::handle declared = on_class(type, name);
  const bool is_slot = declared && Py_IS_TYPE(declared.ptr(), &PyMemberDescr_Type);
  const bool is_field = is_slot || (declared && use == Use::Read && declared.type().is(known.tuple_field));
  if (declared && !is_field && (Py_TYPE(declared.ptr())->tp_descr_get || Py_TYPE(declared.ptr())->tp_descr_set))
    return false;
  if (!is_generic(on_class(type, known.get_name), reinterpret_cast<void*>(PyObject_GenericGetAttr))) return false;
  if (use == Use::Read) {
    const nb::handle fallback = on_class(type, known.fallback_name);
    return !fallback || fallback.is(on_class(known.module, known.fallback_name));
  }
  const nb::handle setter = on_class(type, known.set_name);
  if (is_generic(setter, reinterpret_cast<void*>(PyObject_GenericSetAttr)))
    return is_slot || Py_TYPE(object_.ptr())->tp_dictoffset != 0;
  // A module's own __setattr__ checks the type of what replaces a parameter, a submodule or a buffer.
  const auto registers = [&](const char* table) {
    return PySequence_Contains(object_.attr(table).ptr(), name.ptr()) != 0;
  };
  return setter.is(on_class(known.module, known.set_name)) && !registers("_parameters") && !registers("_modules") &&
         (use == Use::StoreTensor || !registers("_buffers"));
}

std::optional<Value> PythonObject::find(Access access, const Literal& key) const {
  nb::object found;
  if (kind_ == ObjectKind::List) {
    const int64_t index = std::get<int64_t>(key);
    if (index >= 0 && index < size()) found = nb::borrow(PyList_GET_ITEM(object_.ptr(), index));
  } else if (access == Access::Item) {
    found = nb::borrow(PyDict_GetItemWithError(object_.ptr(), host_.to_python({key}).ptr()));
  } else {
    found = nb::steal(PyObject_GetAttr(object_.ptr(), host_.to_python({key}).ptr()));
    if (!found && PyErr_ExceptionMatches(PyExc_AttributeError)) PyErr_Clear();
  }
  if (PyErr_Occurred()) throw nb::python_error();
  return found ? std::optional(host_.from_python(found)) : std::nullopt;
}

void PythonObject::store(Access access, const Literal& key, Value value) {
  const auto set = access == Access::Item ? PyObject_SetItem : PyObject_SetAttr;
  require_success(set(object_.ptr(), host_.to_python({key}).ptr(), host_.to_python(value).ptr()));
}

void PythonObject::erase(Access access, const Literal& key) {
  const nb::object name = host_.to_python({key});
  require_success(access == Access::Item ? PyObject_DelItem(object_.ptr(), name.ptr())
                                         : PyObject_SetAttr(object_.ptr(), name.ptr(), nullptr));
}

void PythonObject::insert(int64_t index, Value value) {
  require_success(PyList_Insert(object_.ptr(), index, host_.to_python(value).ptr()));
}

Value::List PythonObject::keys() const {
  Value::List keys;
  const nb::object table = kind_ == ObjectKind::Instance ? nb::getattr(object_, "__dict__", nb::dict()) : object_;
  for (const nb::handle key : table) keys.push_back(host_.from_python(key));
  return keys;
}

}  // namespace tiercel::python
