// Values as a person at a prompt expects them: tensors as NumPy prints arrays, and the rest as Python does.
#pragma once

#include "runtime/model.h"

namespace tiercel {

std::string repr(const Value& value);

// "name(x: float32[s0, 3]) -> ...", and the ranges of its sizes.
std::string signature_of(const Model& model, std::string_view name);

}  // namespace tiercel
