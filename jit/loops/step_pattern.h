#pragma once

#include "jit/loops/loop_ir.h"

namespace tiercel {

// Two steps with one fingerprint differ only in which nodes they name, and their `nodes` correspond.
struct StepPattern {
  Fingerprint fingerprint;
  std::vector<int> nodes;
};

StepPattern pattern_of(const Step& step);

}  // namespace tiercel
