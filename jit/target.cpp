#include "jit/target.h"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "ir/error.h"

namespace tiercel {
namespace {

Isa widest_isa() {
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("x86-64-v3")) return Isa::Portable;
  return __builtin_cpu_supports("x86-64-v4") ? Isa::Avx512 : Isa::Avx2;
}

}  // namespace

CpuTarget host_target(int threads) {
  const char* setting = std::getenv("TIERCEL_ISA");
  const std::string_view limit = setting && *setting ? setting : "avx512";
  // For tests: AVX-512's schedules on any CPU.
  if (limit == "wide") return {widest_isa(), 64, threads};
  constexpr std::array<std::string_view, 3> kNames = {"portable", "avx2", "avx512"};
  const auto* found = std::ranges::find(kNames, limit);
  if (found == kNames.end()) fail("TIERCEL_ISA must be portable, avx2 or avx512, but is '{}'", limit);
  const Isa isa = std::min(widest_isa(), static_cast<Isa>(found - kNames.begin()));
  return {isa, isa == Isa::Avx512 ? 64 : 32, threads};
}

}  // namespace tiercel
