// What `tiercel.jit` puts in a function's place, and in a module's `_compiled_call_impl`.
#pragma once

#include <nanobind/nanobind.h>

namespace tiercel::python {

void bind_marks(nanobind::module_& m);

}  // namespace tiercel::python
