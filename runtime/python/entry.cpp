#include "runtime/python/entry.h"

#pragma weak PyModuleDef_Init

PyMODINIT_FUNC PyInit__core();  // NOLINT(bugprone-reserved-identifier,readability-identifier-naming)

PyObject* tiercel_private_python_module(int minor_version) {
  return minor_version == PY_MINOR_VERSION && &PyModuleDef_Init != nullptr ? PyInit__core() : nullptr;
}
