// The profiler, explanations and the shell, in Python.
#pragma once

#include "runtime/python/host/torch_host.h"

namespace tiercel::python {

void bind_tools(nb::module_& m);

}  // namespace tiercel::python
