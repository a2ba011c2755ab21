#include "jit/kernel/target.h"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "ir/support/error.h"

namespace tiercel {
namespace {

struct Choice {
  std::string_view name;
  CpuTarget target;
  bool (*is_here)();
};

// The best first. TIERCEL_ISA names the one to start from.
constexpr std::array kChoices = {
    Choice{
        "avx512", {Isa::Avx512, 64, 32, true, true, {}, true}, [] { return __builtin_cpu_supports("x86-64-v4") != 0; }},
    Choice{"avx2", {Isa::Avx2, 32, 16, false, true, {}, true}, [] { return __builtin_cpu_supports("x86-64-v3") != 0; }},
    Choice{"portable", {Isa::Portable, 32, 16, false, false, {}, false}, [] { return true; }},
};

const Choice& choice_of(Isa isa) {
  return *std::ranges::find(kChoices, isa, [](const Choice& each) { return each.target.isa; });
}

CpuTarget::DotProducts dot_products_here(Isa isa) {
  if (isa == Isa::Avx512) return {__builtin_cpu_supports("avx512vnni") != 0, __builtin_cpu_supports("avx512bf16") != 0};
  return {.int8 = isa == Isa::Avx2 && __builtin_cpu_supports("avxvnni") != 0};
}

}  // namespace

CpuTarget target_with(Isa isa, int threads) {
  CpuTarget target = choice_of(isa).target;
  target.threads = threads;
  return target;
}

CpuTarget host_target(int threads) {
  const char* setting = std::getenv("TIERCEL_ISA");
  const std::string_view name = setting ? setting : "";
  // For tests: the best choice's schedules on any CPU.
  const bool is_wide = name == "wide";
  const auto* first = name.empty() || is_wide ? kChoices.begin() : std::ranges::find(kChoices, name, &Choice::name);
  if (first == kChoices.end()) fail("TIERCEL_ISA must be portable, avx2 or avx512, but is '{}'", name);
  __builtin_cpu_init();
  const auto* found = std::find_if(first, kChoices.end(), [](const Choice& each) { return each.is_here(); });
  CpuTarget target = target_with(found->target.isa, threads);
  target.dot_products = dot_products_here(target.isa);
  if (is_wide && found != first) {
    target.vector_bytes = first->target.vector_bytes;
    target.vector_registers = first->target.vector_registers;
    target.has_baseline = false;
    target.dot_products.int8 = true;
  }
  return target;
}

std::string to_string(const CpuTarget& target) {
  const auto with = [](bool has, std::string_view what) { return has ? fmt::format(", {}", what) : ""; };
  return fmt::format("{}: {} registers of {} bytes{}{}{}{}", choice_of(target.isa).name, target.vector_registers,
                     target.vector_bytes, with(target.has_mask_registers, "masks"), with(target.has_gathers, "gathers"),
                     with(target.dot_products.int8, "int8 dot products"),
                     with(target.dot_products.bfloat16, "bfloat16 dot products"));
}

}  // namespace tiercel
