// Whole files.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <span>
#include <string>

namespace tiercel {

struct Bytes {
  // Zeros, aligned for any dtype.
  static Bytes blank(size_t count);

  std::string_view text() const { return {reinterpret_cast<const char*>(span.data()), span.size()}; }

  std::span<std::byte> span;
  std::shared_ptr<void> owner;
};

// What is read from it is a copy. A mapping would change, or vanish, when the file is written over. Raises FileErrors.
class InputFile {
 public:
  explicit InputFile(std::string path);
  InputFile(std::string path, Bytes contents);

  const std::string& path() const { return path_; }
  size_t size() const { return size_; }
  void read(size_t offset, std::span<std::byte> into) const;
  // Fewer, if the file ends first.
  Bytes first_bytes(size_t count) const;
  // Raises if it has been written since it was opened, for then its parts may not belong together.
  void require_unchanged() const;

 private:
  std::string path_;
  std::shared_ptr<FILE> regular_;
  Bytes held_;  // all of it, unless it is a regular file
  size_t size_ = 0;
  std::pair<int64_t, int64_t> written_at_;
};

// Replaces the file whole or not at all. Raises a FileError.
void write_file(const std::string& path, std::string_view contents);

}  // namespace tiercel
