// The conversions that PyTorch's autocast makes as an op is called, for front ends that see the call and not them.
#pragma once

#include <cstdint>
#include <string_view>

namespace tiercel {

enum class AutocastRule : uint8_t {
  Untouched,
  Lower,  // the operands take autocast's dtype
  Float32,
  Widest,  // float32 if any operand has it
  Inside,  // autocast does not list it, but lists ops that it calls
  Hidden,  // the same, and its parts have different dtypes
};

// By the op's full name. Only native ops are listed, since PyTorch applies its own rules to the rest.
AutocastRule autocast_rule_for(std::string_view op, bool is_gpus);

}  // namespace tiercel
