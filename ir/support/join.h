// Small pieces of messages.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tiercel {

template <typename Range, typename Show>
std::string join(const Range& items, Show show, std::string_view separator = ", ") {
  std::string text;
  bool first = true;
  for (const auto& item : items) {
    if (!first) text += separator;
    text += show(item);
    first = false;
  }
  return text;
}

// "1 step", "2 steps".
inline std::string counted(int64_t count, const std::string& noun) {
  return std::to_string(count) + " " + noun + (count == 1 ? "" : "s");
}

}  // namespace tiercel
