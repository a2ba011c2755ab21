// The CPU's tiers: the interpreter for a variant's first call, and a plan from the second.
#pragma once

#include "runtime/target/executor.h"

namespace tiercel {

std::unique_ptr<Executor> make_cpu_executor(const Executor::Subject& subject);

}  // namespace tiercel
