// Interned strings, as in "__len__"_s, and small conveniences over Python's C interface.
#pragma once

#include <nanobind/nanobind.h>
#include <structmember.h>

#include <algorithm>
#include <span>
#include <string>
#include <string_view>

namespace tiercel::python {

namespace nb = nanobind;

template <size_t kSize>
struct Spelling {
  // NOLINTNEXTLINE(google-explicit-constructor)
  constexpr Spelling(const char (&given)[kSize]) { std::copy_n(given, kSize, text); }
  char text[kSize]{};
};

template <Spelling kName>
PyObject* operator""_s() {
  static PyObject* const name = PyUnicode_InternFromString(kName.text);
  return name;
}

template <typename T>
PyObject* as_object(T* object) {
  return reinterpret_cast<PyObject*>(object);
}

inline PyTypeObject* as_type(PyObject* object) { return reinterpret_cast<PyTypeObject*>(object); }

// Takes a new reference, and raises if there is none.
inline nb::object checked(PyObject* result) {
  if (!result) throw nb::python_error();
  return nb::steal(result);
}

// The engine would round a larger int to compare it with a float, or to divide by it.
inline bool is_exact_as_float(PyObject* number) {
  return PyFloat_Check(number) || std::abs(PyLong_AsDouble(number)) < 0x1p53;
}

// Of a tuple or a list.
inline std::span<PyObject* const> items_in(PyObject* sequence) {
  return {PySequence_Fast_ITEMS(sequence), static_cast<size_t>(PySequence_Fast_GET_SIZE(sequence))};
}

inline nb::object tuple_with(std::span<PyObject* const> items) {
  nb::object tuple = checked(PyTuple_New(std::ssize(items)));
  for (Py_ssize_t place = 0; PyObject * item : items) PyTuple_SET_ITEM(tuple.ptr(), place++, Py_NewRef(item));
  return tuple;
}

// A string with a lone surrogate has no UTF-8.
inline std::string text_of(PyObject* string) {
  const nb::object bytes = checked(PyUnicode_AsEncodedString(string, "utf-8", "backslashreplace"));
  return {PyBytes_AS_STRING(bytes.ptr()), static_cast<size_t>(PyBytes_GET_SIZE(bytes.ptr()))};
}

}  // namespace tiercel::python
