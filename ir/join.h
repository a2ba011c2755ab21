#pragma once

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

}  // namespace tiercel
