// A compiled trace, ready to run: kernels, routines and checks in order, over one planned arena.
#pragma once

#include <string_view>

#include "jit/pipeline.h"
#include "runtime/launch.h"

namespace tiercel {

class Plan {
 public:
  // Compiles it. `function` names it in dumps.
  Plan(const Trace& trace, std::string_view function);

  int kernels_compiled() const { return compiled_.kernels_compiled; }
  int kernels_reused() const { return compiled_.kernels_reused; }

  void run(const Launch& launch) const;

 private:
  CompiledTrace compiled_;
  size_t most_arguments_ = 1;
  Sizes scratch_sizes_;  // the distinct ones
};

}  // namespace tiercel
