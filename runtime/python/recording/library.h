// What the recorder knows of Python's and PyTorch's own types and C functions. The facts are in tiercel/_recording.
#pragma once

#include <map>
#include <unordered_map>
#include <unordered_set>

#include "runtime/python/replay/names.h"
#include "runtime/python/watcher/cpython.h"

namespace tiercel::python {

// What a C function does with an argument.
enum class Use : uint8_t {
  Kept,      // stores it or hands it on, and does not look into it
  Plain,     // computes with its value, all the way down
  Key,       // hashes and compares it
  Iterable,  // steps through it, and keeps the items
  Keys,      // steps through it, and each item is a Key
  Mapping,   // takes it as `dict` does
  Whole,     // reads all that a builtin container holds, past any methods of its class
  Changed,   // changes such a container
  Callback,  // calls it, and keeps the results
  Test,      // calls it, and the results are Plain
  Class,     // makes an instance of it
  Hash,      // takes it for what `__hash__` gave
};

struct Recording;
struct Rule;

struct Call {
  PyObject* callee;  // unbound
  const Rule& rule;
  const Arguments& arguments;

  size_t size() const { return arguments.positional.size(); }
  // Null if there are too few, so that CPython is left to raise.
  PyObject* at(size_t place) const { return place < size() ? arguments.positional[place] : nullptr; }
  PyObject* keyword(PyObject* name) const;
};

// Guards what the call is about to rely on.
using Handler = void (*)(Recording&, const Call&);
using Handlers = std::map<std::string_view, Handler>;

struct Rule {
  Handler handler = nullptr;  // with none, the call cannot be recorded
  std::string name;
  size_t least_arguments = 0;
  std::vector<Use> uses;  // by position; the last serves for the rest
  std::vector<std::pair<nb::object, Use>> keyword_uses;
  bool writes = false;
  nb::object detail;
};

class Library {
 public:
  static Library& get();

  const Rule& rule_for(PyObject* callable);
  // Its value never changes, and equal ones can stand for each other.
  bool is_constant(PyObject* object);
  bool is_tensor(PyObject* object) const {
    return Py_TYPE(object) == tensor_type_ || Py_TYPE(object) == parameter_type_ || is_decoded(object);
  }
  // A quantised layer's weight, which has no memory.
  bool is_decoded(PyObject* object) const { return Py_TYPE(object) == decoded_type_; }
  bool is_parameter(PyObject* object) const { return Py_TYPE(object) == parameter_type_; }
  // The method that a C function was bound from, or null if it has no object.
  PyObject* unbound(PyObject* function);
  // One of the Python module's names, which is interned.
  nb::handle fact(PyObject* name) const { return PyDict_GetItemWithError(facts_.ptr(), name); }
  bool is_a(PyObject* object, PyObject* type_name) const {
    return PyObject_TypeCheck(object, as_type(fact(type_name).ptr())) != 0;
  }

 private:
  Library();

  nb::object facts_;
  PyTypeObject *tensor_type_, *parameter_type_, *decoded_type_;
  std::unordered_set<PyTypeObject*> constant_types_;
  std::map<std::pair<const void*, const void*>, std::pair<nb::object, Rule>> rules_;
  std::unordered_map<const PyMethodDef*, PyObject*> methods_;
};

inline bool is_immutable(PyTypeObject* type) { return PyType_HasFeature(type, Py_TPFLAGS_IMMUTABLETYPE) != 0; }
inline bool is_number(PyObject* object) { return PyLong_CheckExact(object) || PyFloat_CheckExact(object); }
inline bool is_sequence(PyObject* object) { return PyTuple_Check(object) || PyList_Check(object); }
inline bool is_container(PyObject* object) {
  return is_sequence(object) || PyDict_Check(object) || PyAnySet_Check(object);
}
// An instance of a subclass of `str`, `int` or the like.
inline bool extends_a_constant(PyObject* object) {
  return PyUnicode_Check(object) || PyLong_Check(object) || PyFloat_Check(object) || PyBytes_Check(object);
}
// A method of a C type.
inline bool is_c_method(PyObject* object) {
  return Py_IS_TYPE(object, &PyWrapperDescr_Type) || Py_IS_TYPE(object, &PyMethodDescr_Type);
}
inline bool is_view_or_iterator(PyObject* object) {
  return is_immutable(Py_TYPE(object)) && (PyIter_Check(object) != 0 || PyDictKeys_Check(object) ||
                                           PyDictValues_Check(object) || PyDictItems_Check(object));
}

}  // namespace tiercel::python
