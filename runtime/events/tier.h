#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace tiercel {

enum class Tier : uint8_t { Interpreter, Baseline, Optimized, Cuda };

constexpr std::array<std::string_view, 4> kTierNames = {"interpreter", "baseline", "optimized", "cuda"};
constexpr std::string_view name_of(Tier tier) { return kTierNames[static_cast<size_t>(tier)]; }

// Nothing for "auto". The cuda tier is not asked for by name: a GPU has it in place of the other two compiled ones.
std::optional<Tier> tier_named(std::string_view name);

// The warning for a failed compilation.
std::string stays_on(Tier tier, std::string_view function, std::string_view why);

}  // namespace tiercel
