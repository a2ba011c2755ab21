// The state of PyTorch's generator on a CPU: a 32-bit Mersenne Twister, and a normal number that is left over.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>

namespace tiercel {

struct Generator {
  static constexpr int kWords = 624;

  static Generator seeded(uint32_t seed);

  void fill(std::span<uint32_t> words);
  uint32_t next();
  bool operator==(const Generator&) const = default;

  std::array<uint32_t, kWords> state;
  int used = kWords;  // of the state's words
  std::optional<double> spare_normal;
};

}  // namespace tiercel
