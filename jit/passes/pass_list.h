// The one list of passes that takes a recorded trace to one that is ready for fusion, on any target.
#pragma once

#include <functional>
#include <string>

#include "jit/passes/simplifying.h"
#include "jit/passes/trace_passes.h"

namespace tiercel {

enum class Contractions : uint8_t { Generated, LeftToRoutines };

// What the passes need to know of a target and of a call.
struct PassSettings {
  NodeEvaluator evaluate_constant;
  // Libraries expect eager's layouts, so with those the intermediates keep them.
  Contractions contractions;
  ReductionParts reduction_parts;
  std::vector<bool> frozen;       // by slot, or empty
  bool multiplies_pairs = false;  // of bfloat16s
};

// Receives the text of a stage, such as "loops" or a pass's name. It calls `text` only if it wants that stage.
using StageDump = std::function<void(std::string_view stage, const std::function<std::string()>& text)>;
inline void no_dump(std::string_view /*stage*/, const std::function<std::string()>& /*text*/) {}

// The stage that shows the trace after every pass.
constexpr std::string_view kEveryPass = "passes";

// In the order in which they run.
std::vector<std::string_view> pass_names();

// Returns the work on frozen weights that it took out of the trace: see jit/passes/freezing.h.
Trace run_passes(Trace& trace, const PassSettings& settings, const StageDump& dump);

}  // namespace tiercel
