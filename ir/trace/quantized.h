// The format of `tiercel.quantize`'s weights, and of the activations that meet them. docs/architecture.md describes it.
#pragma once

#include <cstdint>

namespace tiercel::quantized {

// A group's weights share a scale, and a panel's channels lie side by side. So a group has as many words as bits.
constexpr int64_t kGroup = 32, kPanel = 32;

// Of an activation. With 8-bit codes it is the most for which a float32 holds a group's sum exactly.
constexpr int highest_level(int64_t bits) { return bits == 4 ? 127 : 2047; }

// A group's 16 bits start as a float32 does after its sign. With 4-bit codes, the last five are its zero, in halves.
constexpr int kScaleShift = 15;
constexpr int32_t zero_mask(int64_t bits) { return bits == 4 ? 31 : 0; }
constexpr int32_t scale_mask(int64_t bits) { return 0xffff & ~zero_mask(bits); }
constexpr float kZeroStep = 0.5, kZeroOfBytes = 128;

// A word holds two sets of codes by turns, so a mask leaves one set, each code as wide as the level that it meets.
constexpr int32_t set_mask(int64_t bits) { return bits == 4 ? 0x0f0f0f0f : 0x00ff00ff; }
template <typename Place>
Place shift_of(const Place& place_in_word, int64_t bits) {
  const int64_t per_set = 16 / bits;
  return (place_in_word % per_set * 2 + place_in_word / per_set) * bits;
}

// The operands of a QuantizedMatMul.
enum Operand : uint8_t {
  kLevels,   // int8 or int16 [batch, row, group, place]: the activations
  kCodes,    // int32 [expert, panel, group, word, channel]
  kSteps,    // float32 [batch, row, group]: what one level is worth
  kTotals,   // the same: the sum of a group's levels
  kScales,   // int16 [expert, panel, group, channel]
  kExperts,  // int64 [batch], unless there is only one
};

}  // namespace tiercel::quantized
