// The recorder's small objects settle in the holes that freed tensors leave, so the next tensor needs new memory. This
// gives the holes back to the system, so that a watched call holds little more than a plain one.
#pragma once

#include <malloc.h>
#include <unistd.h>

#include <fstream>

#include "jit/policy.h"

namespace tiercel::python {

class HeapTrimmer {
 public:
  void note_op() {
    if (++ops_ % policy::kOpsPerLookAtHeap != 0) return;
    const int64_t now = resident_bytes();
    if (ops_ == policy::kOpsPerLookAtHeap) trimmed_to_ = now;
    if (now - trimmed_to_ < policy::kMostUntrimmedBytes) return;
    malloc_trim(0);
    trimmed_to_ = resident_bytes();
  }

 private:
  static int64_t resident_bytes() {
    int64_t mapped = 0, resident = 0;
    std::ifstream("/proc/self/statm") >> mapped >> resident;
    return resident * getpagesize();
  }

  int64_t ops_ = 0, trimmed_to_ = 0;
};

}  // namespace tiercel::python
