// Python's rules for attributes and classes.
#include "runtime/python/recording/recording.h"

namespace tiercel::python {
namespace {

void* function_in(PyObject* wrapper) { return reinterpret_cast<PyWrapperDescrObject*>(wrapper)->d_wrapped; }

// Null unless it is a field that holds an object, as those of `__slots__` do.
const PyMemberDef* object_field(PyObject* descriptor) {
  if (!Py_IS_TYPE(descriptor, &PyMemberDescr_Type)) return nullptr;
  const PyMemberDef* const field = reinterpret_cast<PyMemberDescrObject*>(descriptor)->d_member;
  return field->type == T_OBJECT || field->type == T_OBJECT_EX ? field : nullptr;
}

[[noreturn]] void refuse_attribute(std::string_view verb, PyObject* object, PyObject* name) {
  const bool is_class = PyType_Check(object);
  throw Stop{fmt::format("it {} the attribute '{}' of {} {}", verb, text_of(name), is_class ? "the class" : "a",
                         (is_class ? as_type(object) : Py_TYPE(object))->tp_name)};
}

void dress(Recording& r, PyObject* made_tensor) {
  if (r.tensors_with_attributes.insert(made_tensor).second) r.objects.hold(made_tensor);
}

// One that a C type computes.
void get_computed(Recording& r, PyObject* descriptor, PyObject* object) {
  PyObject* const name = PyDescr_NAME(descriptor);
  if (PyUnicode_Compare(name, "__class__"_s) == 0) return;
  if (PyUnicode_Compare(name, "__dict__"_s) == 0) {
    if (r.library.is_tensor(object) && !r.objects.is_outside(object)) dress(r, object);
    return void(r.objects.dict_of(object));
  }
  if (r.library.is_tensor(object)) return get_tensor_attribute(r, descriptor, object);
  if (const std::string own = text_of(name); (own == "dtype" || own == "device") && is_wrapped(r, object)) {
    guard_wrapper(r, object);
    return void(r.pending().hides_frames = true);
  }
  if (r.library.is_constant(object) && !PyType_Check(object)) return r.graph.pin(object);
  if (PySet_Contains(r.library.fact("DESCRIBED_TYPES"_s).ptr(), as_object(PyDescr_TYPE(descriptor))) != 1)
    refuse_attribute("reads", object, name);
  if (r.objects.is_outside(object) || PyType_Check(object)) {
    r.objects.ask(r.library.fact(Py_IS_TYPE(descriptor, &PyGetSetDescr_Type) ? "get_computed"_s : "get_member"_s),
                  {descriptor, object});
  } else {
    r.pending().makes_result = true;
  }
}

bool is_data_descriptor(Recording& r, PyObject* found) {
  PyTypeObject* const type = Py_TYPE(found);
  if (!is_immutable(type)) {
    if (!r.objects.lookup(type, "__get__"_s).value) return false;
    r.objects.lookup(type, "__set__"_s), r.objects.lookup(type, "__delete__"_s);
  }
  return type->tp_descr_get && type->tp_descr_set;
}

void bind_in_c(Recording& r, PyObject* descriptor, PyObject* object) {
  if (PyFunction_Check(descriptor) || is_c_method(descriptor)) return;
  if (PyObject_TypeCheck(descriptor, &PyProperty_Type)) {
    if (object) call(r, member(r, descriptor, "fget"_s), {{object}});
  } else if (PyObject_TypeCheck(descriptor, &PyClassMethod_Type) ||
             PyObject_TypeCheck(descriptor, &PyStaticMethod_Type)) {
    PyObject* const inner = member(r, descriptor, "__func__"_s);
    if (inner && PyObject_TypeCheck(inner, &PyProperty_Type)) throw Stop{"it reads a property of a class"};
  } else if (const PyMemberDef* field = object_field(descriptor)) {
    if (!object) return;
    // Its dict is read in one way, so that it is one object.
    if (field->offset == Py_TYPE(object)->tp_dictoffset) return void(r.objects.dict_of(object));
    r.gives(r.objects.field(object, field->offset, PyDescr_NAME(descriptor), Numbers::MayVary));
  } else if (Py_IS_TYPE(descriptor, &PyGetSetDescr_Type) || Py_IS_TYPE(descriptor, &PyMemberDescr_Type)) {
    if (object) get_computed(r, descriptor, object);
  } else if (PySet_Contains(r.library.fact("BINDING_TYPES"_s).ptr(), as_object(Py_TYPE(descriptor))) != 1) {
    throw Stop{fmt::format("it reads through a {}", Py_TYPE(descriptor)->tp_name)};
  }
}

// What was found in a class. With no object, it was asked of the class itself.
void bind(Recording& r, Seen found, PyObject* object) {
  PyObject* const getter = r.objects.lookup(Py_TYPE(found.value), "__get__"_s).value;
  if (!getter) return r.gives(found);
  if (!PyFunction_Check(getter)) bind_in_c(r, found.value, object);
}

// Returns whether it was found.
bool get_from_instance(Recording& r, PyObject* object, PyObject* name, PyObject* dict = nullptr) {
  const Seen inherited = r.objects.lookup(Py_TYPE(object), name, Numbers::MayVary);
  if (inherited.value && is_data_descriptor(r, inherited.value)) return bind(r, inherited, object), true;
  // A tensor that the call has made seldom has attributes, and to ask would give it a dict.
  const bool is_bare =
      r.graph.tensor(object) && !r.objects.is_outside(object) && !r.tensors_with_attributes.contains(object);
  if (!dict && Py_TYPE(object)->tp_dictoffset != 0 && !is_bare) dict = r.objects.dict_of(object);
  if (const Seen own = dict ? r.objects.item(dict, name, Numbers::MayVary) : Seen(); own.value)
    return r.gives(own), true;
  if (inherited.value) bind(r, inherited, object);
  return inherited.value != nullptr;
}

void get_from_class(Recording& r, PyObject* type, PyObject* name) {
  const Seen of_metaclass = r.objects.lookup(Py_TYPE(type), name, Numbers::MayVary);
  if (of_metaclass.value && is_data_descriptor(r, of_metaclass.value)) return bind(r, of_metaclass, type);
  const Seen own = r.objects.lookup(as_type(type), name, Numbers::MayVary);
  if (own.value) return bind(r, own, nullptr);
  if (of_metaclass.value) bind(r, of_metaclass, type);
}

// `wrapper` is some C type's `__getattribute__`.
void get_in_c(Recording& r, PyObject* wrapper, PyObject* object, PyObject* name) {
  const auto is = [&](getattrofunc function) { return function_in(wrapper) == reinterpret_cast<void*>(function); };
  if (is(PyObject_GenericGetAttr)) {
    get_from_instance(r, object, name);
  } else if (is(PyType_Type.tp_getattro)) {
    get_from_class(r, object, name);
  } else if (is(PyModule_Type.tp_getattro)) {
    if (get_from_instance(r, object, name)) return;
    if (PyObject* fallback = r.objects.item(r.objects.dict_of(object), "__getattr__"_s).value)
      call(r, fallback, {{name}});
  } else if (is(PyMethod_Type.tp_getattro)) {
    if (!get_from_instance(r, object, name)) get_attribute(r, member(r, object, "__func__"_s), name);
  } else if (is(PySuper_Type.tp_getattro) && member(r, object, "__self__"_s)) {
    get_from_super(r, member(r, object, "__thisclass__"_s), member(r, object, "__self__"_s), name);
  } else if (is(as_type(r.library.fact("ThreadLocal"_s).ptr())->tp_getattro) && r.objects.is_outside(object)) {
    get_from_instance(r, object, name, r.objects.ask(wrapper, std::array{object, "__dict__"_s}).value);
  } else if (!r.library.is_constant(object)) {
    refuse_attribute("reads", object, name);
  }
}

void set_in_c(Recording& r, PyObject* wrapper, PyObject* object, PyObject* name, PyObject* value) {
  const bool is_local = PyDescr_TYPE(wrapper) == as_type(r.library.fact("ThreadLocal"_s).ptr());
  if (r.library.is_tensor(object) && !r.objects.is_outside(object)) dress(r, object);
  if (PyType_Check(object) || (function_in(wrapper) != reinterpret_cast<void*>(PyObject_GenericSetAttr) && !is_local))
    refuse_attribute("sets", object, name);
  PyObject* const descriptor = r.objects.lookup(Py_TYPE(object), name).value;
  PyObject* const setter =
      descriptor ? r.objects.lookup(Py_TYPE(descriptor), value ? "__set__"_s : "__delete__"_s).value : nullptr;
  if (setter && PyFunction_Check(setter)) return;
  if (setter && PyObject_TypeCheck(descriptor, &PyProperty_Type)) {
    PyObject* const function = member(r, descriptor, value ? "fset"_s : "fdel"_s);
    if (function && !PyFunction_Check(function)) refuse_call(function);
  } else if (setter) {
    const PyMemberDef* const field = object_field(descriptor);
    if (field && value && (field->flags & READONLY) == 0) return r.objects.store_field(object, field->offset, name);
    if (r.objects.is_outside(object) || r.library.is_tensor(object) || PyUnicode_Compare(name, "__class__"_s) == 0)
      refuse_attribute("sets", object, name);
  } else if (is_local || Py_TYPE(object)->tp_dictoffset != 0) {
    PyObject* const dict = is_local ? r.objects.ask(r.library.fact("get_local"_s), {object, "__dict__"_s}).value
                                    : r.objects.dict_of(object);
    value ? r.objects.store_item(dict, name) : r.objects.rewrite(dict);
  }
}

// Null if CPython is about to raise.
PyObject* name_in(Recording& r, const Call& call) {
  r.graph.pin(call.at(1));
  if (!PyUnicode_Check(call.at(1))) return nullptr;
  if (!PyUnicode_CheckExact(call.at(1))) throw Stop{"an attribute's name is not a plain string"};
  return call.at(1);
}

void on_getattr(Recording& r, const Call& call) {
  if (PyObject* name = name_in(r, call)) get_attribute(r, call.at(0), name);
}

void on_hasattr(Recording& r, const Call& call) {
  on_getattr(r, call);
  r.pending() = {};
}

void on_setattr(Recording& r, const Call& call) {
  if (PyObject* name = name_in(r, call)) set_attribute(r, call.at(0), name, call.at(2));
}

void on_super(Recording& r, const Call& call) {
  PyObject* const cell = call.size() == 0 && !r.frames.empty() ? r.frames.back().class_cell() : nullptr;
  if (cell) r.objects.field(cell, offsetof(PyCellObject, ob_ref), "cell_contents"_s);
}

void on_type(Recording& /*r*/, const Call& call) {
  if (call.size() > 1) throw Stop{"it makes a class"};
}

// Python's own answer to `isinstance` or `issubclass`.
void check_bases(Recording& r, PyObject* type, PyObject* base, PyObject* instance) {
  if (!PyType_Check(type)) return r.objects.require_known(type);
  if (type == base) return;
  if (!is_immutable(as_type(type))) r.objects.ask(r.library.fact("has_base"_s), {base, type});
  // It goes on to ask the object for its class.
  if (instance && PyType_IsSubtype(as_type(type), as_type(base)) == 0 && !is_immutable(as_type(type))) {
    if (Py_IS_TYPE(r.objects.lookup(as_type(type), "__class__"_s).value, &PyGetSetDescr_Type) == 0)
      throw Stop{fmt::format("a {} claims another class", as_type(type)->tp_name)};
    r.objects.lookup(as_type(type), "__getattribute__"_s);
  }
}

// What `ABCMeta` calls. It has caches, and runs Python only to fill them.
void on_abstract_check(Recording& r, const Call& call) {
  PyObject* const type = call.rule.name == "instance" ? as_object(Py_TYPE(call.at(1))) : call.at(1);
  if (call.rule.name == "instance") check_bases(r, type, call.at(0), call.at(1));
  r.objects.ask(call.rule.detail, {call.at(0), type});
  r.pending().hides_frames = true;
}

// What `copy` and `deepcopy` ask of an object.
void on_reduce(Recording& r, const Call& call) {
  PyObject* const object = call.at(0);
  PyTypeObject* const type = Py_TYPE(object);
  look_up_methods(r, object,
                  {"__getattribute__"_s, "__getattr__"_s, "__reduce__"_s, "__getstate__"_s, "__getnewargs__"_s,
                   "__getnewargs_ex__"_s});
  r.objects.adopt(r.library.fact("new_object"_s).ptr());
  r.pending().hides_frames = is_immutable(type);  // it runs Python only to find that there are no slots
  if (type->tp_dictoffset != 0) r.objects.contents(r.objects.dict_of(object));
  if (is_container(object)) use(r, Use::Whole, object);
  if (PyObject* slots =
          is_immutable(type) ? nullptr : r.objects.item(r.objects.dict_of(as_object(type)), "__slotnames__"_s).value) {
    use(r, Use::Whole, slots);
    for (const nb::handle name : nb::handle(slots)) {
      const PyMemberDef* const field = object_field(r.objects.lookup(type, name.ptr()).value ?: Py_None);
      if (!field) refuse_attribute("copies", object, name.ptr());
      r.objects.field(object, field->offset, name.ptr());
    }
  }
  r.pending().finish = [&r](nb::object& result) {
    const std::function<void(PyObject*, int)> note = [&](PyObject* part, int depth) {
      if (PyDict_CheckExact(part) || PyList_CheckExact(part)) r.objects.note_made(part);
      if (!PyTuple_CheckExact(part) || depth == 0) return;
      for (PyObject* item : items_in(part)) note(item, depth - 1);
    };
    note(result.ptr(), 2);
  };
}

}  // namespace

PyObject* member(Recording& r, PyObject* object, PyObject* name) {
  const PyMemberDef* const field = object_field(r.objects.lookup(Py_TYPE(object), name).value ?: Py_None);
  if (!field) refuse_attribute("reads", object, name);
  return r.objects.field(object, field->offset, name).value;
}

void get_attribute(Recording& r, PyObject* object, PyObject* name) {
  const Nesting level;
  r.objects.require_known(object);
  look_up_methods(r, object, {"__getattr__"_s});
  PyObject* const getter = r.objects.lookup(Py_TYPE(object), "__getattribute__"_s).value;
  if (Py_IS_TYPE(getter, &PyWrapperDescr_Type)) return get_in_c(r, getter, object, name);
  if (!PyFunction_Check(getter)) refuse_call(getter);
}

void get_from_super(Recording& r, PyObject* after, PyObject* object, PyObject* name) {
  if (!PyType_Check(after)) return;
  const bool is_class = PyType_Check(object) && PyType_IsSubtype(as_type(object), as_type(after)) != 0;
  const Seen found = r.objects.lookup(is_class ? as_type(object) : Py_TYPE(object), name, Numbers::MayVary, after);
  if (found.value && PyUnicode_Compare(name, "__class__"_s) != 0) bind(r, found, is_class ? nullptr : object);
}

void set_attribute(Recording& r, PyObject* object, PyObject* name, PyObject* value) {
  r.objects.require_known(object);
  PyObject* const setter = r.objects.lookup(Py_TYPE(object), value ? "__setattr__"_s : "__delattr__"_s).value;
  if (Py_IS_TYPE(setter, &PyWrapperDescr_Type)) return set_in_c(r, setter, object, name, value);
  if (!PyFunction_Check(setter)) refuse_call(setter);
}

void check_subclass(Recording& r, PyObject* type, PyObject* bases, PyObject* instance) {
  const Nesting level;
  if (PyTuple_Check(bases) || r.library.is_a(bases, "UnionType"_s)) {
    const nb::object all = PyTuple_Check(bases) ? nb::borrow(bases) : nb::handle(bases).attr("__args__");
    for (PyObject* base : items_in(all.ptr())) check_subclass(r, type, base, instance);
    return;
  }
  r.objects.require_known(bases);
  PyObject* const hook =
      r.objects.lookup(Py_TYPE(bases), instance ? "__instancecheck__"_s : "__subclasscheck__"_s).value;
  if (hook && PyFunction_Check(hook)) {
    r.pending().given = [&r](PyObject* answer) { truth(r, answer); };
  } else if (PyType_Check(bases)) {
    check_bases(r, type, bases, instance);
  }
}

const Handlers& attribute_handlers() {
  static const Handlers handlers = {
      {"getattr", on_getattr},
      {"hasattr", on_hasattr},
      {"setattr", on_setattr},
      {"own_getattr",
       [](Recording& r, const Call& call) {
         if (PyObject* name = name_in(r, call)) get_in_c(r, call.callee, call.at(0), name);
       }},
      {"own_setattr",
       [](Recording& r, const Call& call) {
         if (PyObject* name = name_in(r, call)) set_in_c(r, call.callee, call.at(0), name, call.at(2));
       }},
      {"own_get",
       [](Recording& r, const Call& call) { bind_in_c(r, call.at(0), call.at(1) == Py_None ? nullptr : call.at(1)); }},
      {"vars", [](Recording& r, const Call& call) { get_attribute(r, call.at(0), "__dict__"_s); }},
      {"callable", [](Recording& r, const Call& call) { r.objects.lookup(Py_TYPE(call.at(0)), "__call__"_s); }},
      {"super", on_super},
      {"type", on_type},
      {"isinstance",
       [](Recording& r, const Call& call) {
         check_subclass(r, as_object(Py_TYPE(call.at(0))), call.at(1), call.at(0));
       }},
      {"issubclass", [](Recording& r, const Call& call) { check_subclass(r, call.at(0), call.at(1)); }},
      {"own_isinstance",
       [](Recording& r, const Call& call) { check_bases(r, as_object(Py_TYPE(call.at(1))), call.at(0), call.at(1)); }},
      {"own_issubclass", [](Recording& r, const Call& call) { check_bases(r, call.at(1), call.at(0), nullptr); }},
      {"abstract_check", on_abstract_check},
      {"reduce", on_reduce}};
  return handlers;
}

}  // namespace tiercel::python
