#include "runtime/values/generator.h"

#include <algorithm>

namespace tiercel {
namespace {

constexpr int kWords = Generator::kWords, kShift = 397;

uint32_t twisted(uint32_t own, uint32_t following, uint32_t distant) {
  const uint32_t joined = (own & 0x80000000) | (following & 0x7fffffff);
  return distant ^ (joined >> 1) ^ (-(following & 1) & 0x9908b0df);
}

// Three loops, so that none wraps around and the first two vectorise.
void renew(std::array<uint32_t, kWords>& s) {
  for (int i = 0; i < kWords - kShift; ++i) s[i] = twisted(s[i], s[i + 1], s[i + kShift]);
  for (int i = kWords - kShift; i < kWords - 1; ++i) s[i] = twisted(s[i], s[i + 1], s[i + kShift - kWords]);
  s.back() = twisted(s.back(), s.front(), s[kShift - 1]);
}

uint32_t tempered(uint32_t word) {
  word ^= word >> 11;
  word ^= (word << 7) & 0x9d2c5680;
  word ^= (word << 15) & 0xefc60000;
  return word ^ (word >> 18);
}

[[gnu::always_inline]] inline void fill_words(Generator& generator, std::span<uint32_t> words) {
  auto& [state, used, spare_normal] = generator;
  while (!words.empty()) {
    if (used == kWords) renew(state), used = 0;
    const size_t count = std::min<size_t>(words.size(), kWords - used);
    std::ranges::transform(std::span(state).subspan(used, count), words.begin(), tempered);
    used += static_cast<int>(count);
    words = words.subspan(count);
  }
}

[[gnu::target("avx2"), gnu::flatten]] void fill_with_avx2(Generator& generator, std::span<uint32_t> words) {
  fill_words(generator, words);
}

}  // namespace

Generator Generator::seeded(uint32_t seed) {
  Generator generator{{seed}};
  for (uint32_t i = 1; i < kWords; ++i)
    generator.state[i] = 1812433253 * (generator.state[i - 1] ^ (generator.state[i - 1] >> 30)) + i;
  return generator;
}

void Generator::fill(std::span<uint32_t> words) {
  __builtin_cpu_supports("avx2") ? fill_with_avx2(*this, words) : fill_words(*this, words);
}

uint32_t Generator::next() {
  uint32_t word = 0;
  fill({&word, 1});
  return word;
}

}  // namespace tiercel
