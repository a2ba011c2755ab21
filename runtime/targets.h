// The one place that chooses among the targets.
#pragma once

#include "runtime/cpu/executor.h"
#include "runtime/cuda/executor.h"

namespace tiercel {

inline std::unique_ptr<Executor> make_executor(const Executor::Subject& subject) {
  return subject.recording.trace.device.is_gpu() ? cuda::make_executor(subject) : make_cpu_executor(subject);
}

}  // namespace tiercel
