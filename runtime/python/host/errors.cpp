#include "runtime/python/host/errors.h"

#include <cstring>

#include "runtime/python/host/torch_host.h"

namespace tiercel::python {
namespace {

PyObject* exception_type(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::Index: return PyExc_IndexError;
    case ErrorKind::Key: return PyExc_KeyError;
    case ErrorKind::Attribute: return PyExc_AttributeError;
    case ErrorKind::Type: return PyExc_TypeError;
    case ErrorKind::Value: return PyExc_ValueError;
    case ErrorKind::ZeroDivision: return PyExc_ZeroDivisionError;
    case ErrorKind::Assertion: return PyExc_AssertionError;
    case ErrorKind::Syntax: return PyExc_SyntaxError;
    default: return PyExc_RuntimeError;
  }
}

}  // namespace

void translate_error(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const FileError& error) {
    if (error.code() == 0) return PyErr_SetObject(PyExc_ValueError, lenient_str(error.what()).ptr());
    // OSError makes itself the subclass for the code.
    const nb::object path = nb::steal(PyUnicode_DecodeFSDefault(error.path().c_str()));
    PyErr_SetObject(PyExc_OSError, nb::make_tuple(error.code(), std::strerror(error.code()), path).ptr());
  } catch (const Error& error) {
    PyErr_SetObject(exception_type(error.kind()), lenient_str(error.what()).ptr());
  }
}

}  // namespace tiercel::python
