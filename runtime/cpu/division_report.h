// Tells a profile how evenly a plan's work would divide among some number of threads.
#pragma once

#include "jit/cpu/pipeline.h"
#include "runtime/interpreter/launch.h"

namespace tiercel {

// `imagined` is the same trace as `running`, compiled for `threads`.
void report_division(const CompiledTrace& running, const CompiledTrace& imagined, int threads, const Launch& launch,
                     std::string_view function);

}  // namespace tiercel
