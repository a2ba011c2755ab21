// A product in register tiles, for the types that oneDNN lacks, and for a process in which it fails.
#pragma once

#include "runtime/interpreter/operands.h"

namespace tiercel {

// The depth is at most routine::kLongestRun. It uses the threads that LibraryThreads has set.
template <typename T>
void multiply_in_tiles(const Gemm<T>& product);

}  // namespace tiercel
