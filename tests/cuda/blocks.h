// Runs a kernel's threads on the host, with CUDA's barriers and shuffles.
#pragma once

#include <cstddef>

#include "tests/cuda/emulation.h"

namespace stand_in {

// It aborts where a GPU would hang or be undefined: threads that wait at different places, or for one that has ended.
void run_grid(const Entry& entry, const long long* arguments, unsigned blocks, unsigned threads, size_t shared_bytes,
              bool cooperates);

}  // namespace stand_in
