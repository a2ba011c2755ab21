// All of the file that Python imports as tiercel._core.
#include "runtime/python/entry.h"

PyMODINIT_FUNC PyInit__core() {  // NOLINT(bugprone-reserved-identifier,readability-identifier-naming)
  PyObject* module = tiercel_private_python_module(PY_MINOR_VERSION);
  if (!module && !PyErr_Occurred())
    PyErr_SetString(PyExc_ImportError, "this process loaded libtiercel before Python, or one built for another Python");
  return module;
}
