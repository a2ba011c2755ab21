// The format of `tiercel.quantize`'s weights, and of the activations that meet them. docs/architecture.md describes it.
#pragma once

#include <cstdint>

namespace tiercel::quantized {

// A group's weights share a scale, and a panel's channels lie side by side. So a group has as many words as bits.
constexpr int64_t kGroup = 32, kPanel = 32;
constexpr int kHighestLevel = 127;  // of an activation

// A group's 16 bits start as a float32 does after its sign. With 4-bit codes, the last five are its zero, in halves.
constexpr int kScaleShift = 15;
constexpr int32_t zero_mask(int64_t bits) { return bits == 4 ? 31 : 0; }
constexpr int32_t scale_mask(int64_t bits) { return 0xffff & ~zero_mask(bits); }
constexpr float kZeroStep = 0.5, kZeroOfBytes = 128;

// A byte of 4-bit codes has two, of which the high one is four places further on.
constexpr int32_t kLowNibbles = 0x0f0f0f0f;

// The operands of a QuantizedMatMul.
enum Operand : uint8_t {
  kLevels,   // int8 [batch, row, group, place]: the activations
  kCodes,    // int32 [expert, panel, group, word, channel]
  kSteps,    // float32 [batch, row, group]: what one level is worth
  kTotals,   // the same: the sum of a group's levels
  kScales,   // int16 [expert, panel, group, channel]
  kExperts,  // int64 [batch], unless there is only one
};

}  // namespace tiercel::quantized
