// Tiercel's errors as Python's.
#pragma once

#include <nanobind/nanobind.h>

#include "ir/support/error.h"

namespace tiercel::python {

void translate_error(const std::exception_ptr& thrown, void* payload);

// For a function that Python calls without nanobind. If the work throws, it gives null with the error set.
template <typename Work>
PyObject* raising_in_python(const Work& work) noexcept {
  try {
    return work();
  } catch (const Error&) {
    translate_error(std::current_exception(), nullptr);
  } catch (nanobind::python_error& error) {
    error.restore();
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

}  // namespace tiercel::python
