// JSON from a file, within the limits.
#pragma once

#include <nlohmann/json.hpp>

#include "ir/support/error.h"
#include "ir/support/limits.h"

namespace tiercel {

using Json = nlohmann::json;

// The parser has no recursion, but copying or comparing what it makes has. Like it, this stops at a zero byte.
inline void require_json_depth(std::string_view text) {
  int64_t depth = 0;
  bool is_quoted = false;
  for (size_t at = 0; at < text.size() && text[at] != '\0'; ++at) {
    const char c = text[at];
    if (c == '\\') ++at;
    if (c == '"') is_quoted = !is_quoted;
    if (is_quoted) continue;
    if (c == ']' || c == '}') --depth;
    if ((c == '[' || c == '{') && ++depth > limits::kDeepestJson)
      fail("its JSON nests more than {} deep", limits::kDeepestJson);
  }
}

// Text that is not JSON raises the library's exception, or else gives a discarded value.
inline Json parse_json(std::string_view text, bool raises = true) {
  if (text.size() > limits::kLongestJson)
    fail("its JSON has {} bytes, and the limit is {} MiB", text.size(), limits::kLongestJson >> 20);
  require_json_depth(text);
  return Json::parse(text, nullptr, raises);
}

// The library's own conversion would take any number, and wrap it or worse.
inline int64_t integer_in(const Json& json) {
  if (!json.is_number_integer() || (json.is_number_unsigned() && json.get<uint64_t>() > INT64_MAX))
    fail("the file is damaged: it has {} where a 64-bit integer should be",
         json.is_number() ? json.dump() : json.type_name());
  return json.get<int64_t>();
}

}  // namespace tiercel
