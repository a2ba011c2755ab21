// How Python builds and inspects a Graph.
#pragma once

#include "runtime/python/host/torch_host.h"

namespace tiercel::python {

void bind_graph(nb::module_& m);
// Nothing for a dtype that Tiercel lacks.
std::optional<DType> dtype_of(nb::handle object);

}  // namespace tiercel::python
