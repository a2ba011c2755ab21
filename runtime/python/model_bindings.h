// Programs from files, in Python.
#pragma once

#include "runtime/model.h"
#include "runtime/python/host/torch_host.h"

namespace tiercel::python {

void bind_model(nb::module_& m);

}  // namespace tiercel::python
