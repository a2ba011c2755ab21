// Where shells keep what was typed.
#pragma once

#include <cstdlib>
#include <filesystem>

namespace tiercel {

// In the XDG state folder, which it makes. Empty if there is no such place.
inline std::filesystem::path history_file(std::string_view name) {
  const auto variable = [](const char* key) { return std::filesystem::path(std::getenv(key) ? std::getenv(key) : ""); };
  const std::filesystem::path state =
      variable("XDG_STATE_HOME").is_absolute() ? variable("XDG_STATE_HOME") : variable("HOME") / ".local/state";
  std::error_code error;
  if (state.is_absolute()) create_directories(state / "tiercel", error);
  return state.is_absolute() && !error ? state / "tiercel" / name : "";
}

}  // namespace tiercel
