// What a function has recorded and compiled, as text for people.
#pragma once

#include <array>

#include "jit/passes/pass_list.h"
#include "runtime/function.h"

namespace tiercel {

constexpr auto kStages =
    std::to_array<std::string_view>({"graph", "trace", kEveryPass, "loops", "kernels", "asm", "llvm", "cuda", "ptx"});
// What the ptx stage is for, unless another is named: sm_90.
constexpr int kUsualArchitecture = 90;

// Each of these covers every variant, of the function and of its regions.
std::string variants_of(const Function& function);
// With the last one that failed.
std::string guards_of(const Function& function);
std::string effects_of(const Function& function);
// A variant that has not been compiled shows what it would be compiled to.
std::string stage_of(const Function& function, std::string_view stage, Host& host,
                     int architecture = kUsualArchitecture);

// Variants, guards, effects and kernels.
std::string explanation_of(const Function& function, Host& host);

// One of all those: "variants", "guards", "effects", "explain" or a stage.
std::string report_on(const Function& function, std::string_view topic, Host& host);

}  // namespace tiercel
