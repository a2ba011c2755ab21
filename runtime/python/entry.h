// The way from the extension's stub into libtiercel, which holds the bindings. It is no part of the API.
#pragma once

#include <Python.h>

// Null with no error set if the library was built for another Python, or was loaded before any.
extern "C" [[gnu::visibility("default")]] PyObject* tiercel_private_python_module(int minor_version);
