// Matches a call of one of PyTorch's functions to the op table, by name and by the real types of its arguments.
#pragma once

#include <optional>

#include "runtime/python/recording/recording.h"

namespace tiercel::python {

// With the overload of "aten.NAME", or the op of that full name, that fits. A method's first argument is `self`.
std::optional<Node> match(Recording& r, const std::string& name, Arguments arguments, bool is_method);

// The arguments just as they were given.
Node verbatim(Recording& r, const Arguments& arguments);

Operand operand_of(Recording& r, PyObject* object);

}  // namespace tiercel::python
