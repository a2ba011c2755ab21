// ZIP archives in memory, for the tests and the fuzzer of the .pt2 reader.
#pragma once

#include <cstring>
#include <optional>
#include <vector>

#include "ir/support/file_bytes.h"

namespace tiercel {

struct ZipMember {
  std::string name, contents;
  // If this is given, the contents are marked as deflated from so many bytes.
  std::optional<uint32_t> inflated_size;
};

inline Bytes bytes_holding(std::string_view text) {
  Bytes bytes = Bytes::blank(text.size());
  if (!text.empty()) std::memcpy(bytes.span.data(), text.data(), text.size());
  return bytes;
}

// It has no checksums, which the reader does not ask of stored members.
inline std::string zip_of(const std::vector<ZipMember>& members) {
  const auto number = [](uint64_t value, size_t width) {
    return std::string(reinterpret_cast<const char*>(&value), width);
  };
  const auto zeros = [](size_t count) { return std::string(count, '\0'); };
  constexpr int kVersion = 20, kDeflated = 8;
  std::string body, directory;
  for (const auto& [name, contents, inflated_size] : members) {
    const std::string path = "archive/" + name;
    const std::string facts = number(kVersion, 4) + number(inflated_size ? kDeflated : 0, 2) + zeros(8) +
                              number(contents.size(), 4) + number(inflated_size.value_or(contents.size()), 4) +
                              number(path.size(), 4);
    directory.append("PK\1\2").append(number(kVersion, 2)).append(facts).append(zeros(10));
    directory.append(number(body.size(), 4)).append(path);
    body.append("PK\3\4").append(facts).append(path).append(contents);
  }
  return body + directory + "PK\5\6" + zeros(4) + number(members.size(), 2) + number(members.size(), 2) +
         number(directory.size(), 4) + number(body.size(), 4) + zeros(2);
}

}  // namespace tiercel
