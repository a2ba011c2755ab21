#include "runtime/events/tier.h"

#include <algorithm>

#include "ir/support/error.h"

namespace tiercel {

std::optional<Tier> tier_named(std::string_view name) {
  if (name == "auto") return std::nullopt;
  const auto* found = std::ranges::find(kTierNames, name);
  if (found == kTierNames.end() || name == name_of(Tier::Cuda))
    fail(ErrorKind::Value, "the tier must be auto, interpreter, baseline or optimized, but is '{}'", name);
  return static_cast<Tier>(found - kTierNames.begin());
}

std::string stays_on(Tier tier, std::string_view function, std::string_view why) {
  return fmt::format("{} stays on the {} tier, because compiling it failed: {}", function, name_of(tier), why);
}

}  // namespace tiercel
