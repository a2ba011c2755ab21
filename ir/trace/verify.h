// Checks that a trace is well formed. Tests and fuzzers turn this on with TIERCEL_VERIFY=1.
#pragma once

#include <string_view>

#include "ir/trace/trace.h"

namespace tiercel {

bool is_verifying();

// Raises an internal error that names the node, the rule and `stage`, which is what last changed the trace.
void verify(const Trace& trace, std::string_view stage);

}  // namespace tiercel
