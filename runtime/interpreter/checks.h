// Raises the error that a Check has found.
#pragma once

#include "runtime/interpreter/launch.h"

namespace tiercel {

// `value` is what the Check has found.
inline void raise_if_offended(const TraceNode& check, int64_t value, const Launch& launch) {
  if (value == kNoOffender) return;
  const Site& site = *check.origin.back();
  fail(check.error, "{}{}{}: {}", site.source, site.source.empty() ? "" : ": ", site.op,
       fmt::format(fmt::runtime(check.message), value, check.limit.evaluate(launch.symbols)));
}

// `memory` holds the address of each trace node.
inline void run_check(const TraceNode& check, std::span<std::byte* const> memory, const Launch& launch) {
  const Expr& found = check.body;
  raise_if_offended(
      check,
      is_constant(found) ? static_cast<int64_t>(found->bits) : *reinterpret_cast<const int64_t*>(memory[found->id]),
      launch);
}

}  // namespace tiercel
