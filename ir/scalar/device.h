// Where a tensor's memory is.
#pragma once

#include <charconv>
#include <optional>
#include <string>

namespace tiercel {

struct Device {
  int ordinal = -1;  // CUDA's, for a GPU

  bool is_gpu() const { return ordinal >= 0; }
  bool operator==(const Device&) const = default;
};

constexpr Device kCpu;

inline std::string name_of(Device device) { return device.is_gpu() ? "cuda:" + std::to_string(device.ordinal) : "cpu"; }

// "cpu", or as in "cuda:0".
inline std::optional<Device> device_named(std::string_view name) {
  constexpr std::string_view kPrefix = "cuda:";
  if (name == "cpu") return kCpu;
  if (!name.starts_with(kPrefix)) return std::nullopt;
  Device device;
  const auto [end, error] = std::from_chars(name.begin() + kPrefix.size(), name.end(), device.ordinal);
  return error == std::errc() && end == name.end() && device.is_gpu() ? std::optional(device) : std::nullopt;
}

}  // namespace tiercel
