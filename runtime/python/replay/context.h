#pragma once

#include "runtime/python/replay/names.h"

namespace tiercel::python {

// A `with` block, for as long as it lives. An absent manager, or None, does nothing.
class Context {
 public:
  explicit Context(nb::object manager)
      : manager_(manager.is_valid() && !manager.is_none() ? std::move(manager) : nb::object()) {
    if (manager_) manager_.attr("__enter__")();
  }
  ~Context() {
    if (!manager_) return;
    const nb::error_scope pending;
    if (!nb::steal(PyObject_CallMethod(manager_.ptr(), "__exit__", "OOO", Py_None, Py_None, Py_None)))
      PyErr_WriteUnraisable(manager_.ptr());
  }
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

 private:
  nb::object manager_;
};

}  // namespace tiercel::python
