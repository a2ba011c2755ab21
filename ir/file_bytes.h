// Whole files.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

namespace tiercel {

// Writes to these never reach a file.
struct Bytes {
  // Zeros, aligned for any dtype.
  static Bytes blank(size_t count);
  // Mapped, if it is a regular file. Raises a FileError.
  static Bytes of_file(const std::string& path);

  // A copy, if the part does not start at a multiple of `alignment`.
  Bytes part(size_t offset, size_t count, size_t alignment = 1) const;
  std::string_view text() const { return {reinterpret_cast<const char*>(span.data()), span.size()}; }

  std::span<std::byte> span;
  std::shared_ptr<void> owner;
};

// Replaces the file whole or not at all, so that whoever has the old one mapped keeps it. Raises a FileError.
void write_file(const std::string& path, std::string_view contents);

}  // namespace tiercel
