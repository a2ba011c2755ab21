// Names for generated code in Linux perf, which reads them from /tmp/perf-PID.map.
#pragma once

#include <memory>
#include <string_view>

#include "jit/kernel/machine_code.h"

namespace tiercel {

// Does nothing unless `perf record` started the process, or TIERCEL_PERF is 1. Named code is never freed, since the
// map has no way to say that an address has been reused.
void name_for_perf(const std::shared_ptr<const MachineCode>& code, std::string_view name, std::string_view compiler);

}  // namespace tiercel
