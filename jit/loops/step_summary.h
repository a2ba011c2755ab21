// What profiles and reports say of a step.
#pragma once

#include "jit/loops/loop_ir.h"

namespace tiercel {

struct StepSummary {
  std::string name;  // made of the names of its ops
  Sites origin;
  std::shared_ptr<const Site> chief;  // of those, its product or its reduction, or else the last
  // Each element that it reads or writes counts once. Each operation on floats counts 1, and a fused multiply-add 2.
  Sym bytes, flops;
  DType factors = DType::Float32;  // what its product multiplies, which sets how fast that can be
};

// An int may be any trace node that has work to do.
std::shared_ptr<const StepSummary> summarize(const Trace& trace, const Step& step);

// The module and the source line of its chief op, as far as they are known.
std::string place_of(const StepSummary& step);

// The names of its ops without their namespaces and overloads, each once.
std::vector<std::string> op_names(const Sites& origin);

}  // namespace tiercel
