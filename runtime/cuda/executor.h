// Takes a variant's trace to the cuda tier: in the background while the host's own kernels stand in, or else at once.
#pragma once

#include "runtime/target/executor.h"

namespace tiercel::cuda {

std::unique_ptr<Executor> make_executor(const Executor::Subject& subject);

}  // namespace tiercel::cuda
