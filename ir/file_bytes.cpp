#include "ir/file_bytes.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <filesystem>

#include "ir/error.h"
#include "ir/limits.h"

namespace tiercel {
namespace {

Bytes mapped(size_t count, int file) {
  const size_t length = std::max<size_t>(count, 1);
  void* start =
      mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | (file < 0 ? MAP_ANONYMOUS : MAP_NORESERVE), file, 0);
  if (start == MAP_FAILED) fail(ErrorKind::Memory, "out of memory: could not map {} bytes", count);
  // Kernels jump about in the weights, which defeats the system's own reading ahead.
  if (file >= 0) madvise(start, length, MADV_WILLNEED);
  return {{static_cast<std::byte*>(start), count}, {start, [length](void* held) { munmap(held, length); }}};
}

Bytes copy_of(std::string_view text) {
  Bytes copy = Bytes::blank(text.size());
  std::memcpy(copy.span.data(), text.data(), text.size());
  return copy;
}

}  // namespace

Bytes Bytes::blank(size_t count) { return mapped(count, -1); }

Bytes Bytes::of_file(const std::string& path) {
  const auto refused = [&] { return FileError(path, std::strerror(errno), errno); };
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "rbe"), std::fclose);
  struct stat facts{};
  if (!file || fstat(fileno(file.get()), &facts) != 0) throw refused();
  if (S_ISREG(facts.st_mode) && facts.st_size > 0) return mapped(facts.st_size, fileno(file.get()));
  std::string text;
  for (std::array<char, 1 << 16> block{}; !std::feof(file.get());) {
    text.append(block.data(), std::fread(block.data(), 1, block.size(), file.get()));
    if (std::ferror(file.get())) throw refused();
    if (text.size() > limits::kLongestStream)
      throw FileError(path, "more than 1 GB can be read only from a regular file");
  }
  return copy_of(text);
}

Bytes Bytes::part(size_t offset, size_t count, size_t alignment) const {
  const Bytes inner{span.subspan(offset, count), owner};
  return reinterpret_cast<uintptr_t>(inner.span.data()) % alignment == 0 ? inner : copy_of(inner.text());
}

void write_file(const std::string& path, std::string_view contents) {
  // A link, a pipe or a device is written through.
  std::error_code ignored;
  const auto status = std::filesystem::symlink_status(path, ignored);
  const bool replaces = !exists(status) || is_regular_file(status);
  const std::string draft = replaces ? fmt::format("{}.{}.part", path, gettid()) : path;
  FILE* file = std::fopen(draft.c_str(), "wbe");
  const bool is_written = file && std::fwrite(contents.data(), 1, contents.size(), file) == contents.size();
  if (file && std::fclose(file) == 0 && is_written && (!replaces || std::rename(draft.c_str(), path.c_str()) == 0))
    return;
  const int code = errno;
  if (replaces) unlink(draft.c_str());
  throw FileError(path, std::strerror(code), code);
}

}  // namespace tiercel
