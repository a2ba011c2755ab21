#include "ir/support/file_bytes.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <utility>

#include "ir/support/error.h"
#include "ir/support/limits.h"

namespace tiercel {
namespace {

constexpr size_t kLeastMappedBytes = 1 << 16;
constexpr std::align_val_t kAlignment{64};

FileError refusal(const std::string& path) { return {path, std::strerror(errno), errno}; }
FileError change(const std::string& path) { return {path, "the file changed while it was being read"}; }

// The system would stop reading the name there, and open another file.
const char* whole_name(const std::string& path) {
  if (path.find('\0') != std::string::npos)
    fail(ErrorKind::Value, "the path that starts {} has a null byte, which no file's name can have", path.c_str());
  return path.c_str();
}

Bytes rest_of(FILE* stream, const std::string& path) {
  const auto text = std::make_shared<std::string>();
  for (std::array<char, 1 << 16> block{}; !std::feof(stream);) {
    text->append(block.data(), std::fread(block.data(), 1, block.size(), stream));
    if (std::ferror(stream)) throw refusal(path);
    if (text->size() > limits::kLongestStream)
      throw FileError(path, "more than 1 GB can be read only from a regular file");
  }
  return {std::as_writable_bytes(std::span(*text)), text};
}

}  // namespace

Bytes Bytes::blank(size_t count) {
  if (count < kLeastMappedBytes) {
    auto* start = static_cast<std::byte*>(std::memset(operator new(count, kAlignment), 0, count));
    return {{start, count}, {start, [](void* held) { operator delete(held, kAlignment); }}};
  }
  void* start = mmap(nullptr, count, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) fail(ErrorKind::Memory, "out of memory: could not allocate {} bytes", count);
  madvise(start, count, MADV_HUGEPAGE);  // faults on small pages would take longer than the reading
  return {{static_cast<std::byte*>(start), count}, {start, [count](void* held) { munmap(held, count); }}};
}

InputFile::InputFile(std::string path, Bytes contents)
    : path_(std::move(path)), held_(std::move(contents)), size_(held_.span.size()) {}

InputFile::InputFile(std::string path) : path_(std::move(path)) {
  std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(whole_name(path_), "rbe"), std::fclose);
  struct stat facts{};
  if (!file || fstat(fileno(file.get()), &facts) != 0) throw refusal(path_);
  if (S_ISREG(facts.st_mode) && facts.st_size > 0) {
    regular_ = std::move(file);
    size_ = facts.st_size;
    written_at_ = {facts.st_mtim.tv_sec, facts.st_mtim.tv_nsec};
  } else {
    held_ = rest_of(file.get(), path_);
    size_ = held_.span.size();
  }
}

void InputFile::read(size_t offset, std::span<std::byte> into) const {
  if (offset > size_ || into.size() > size_ - offset) bug("a read goes past the end of a file");
  if (!regular_) return void(std::ranges::copy(held_.span.subspan(offset, into.size()), into.begin()));
  while (!into.empty()) {
    const ssize_t count = pread(fileno(regular_.get()), into.data(), into.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) throw count < 0 ? refusal(path_) : change(path_);
    into = into.subspan(count);
    offset += count;
  }
}

Bytes InputFile::first_bytes(size_t count) const {
  Bytes bytes = Bytes::blank(std::min(count, size_));
  read(0, bytes.span);
  return bytes;
}

void InputFile::require_unchanged() const {
  struct stat facts{};
  if (!regular_ || fstat(fileno(regular_.get()), &facts) != 0) return;
  if (std::cmp_not_equal(facts.st_size, size_) || written_at_ != std::pair(facts.st_mtim.tv_sec, facts.st_mtim.tv_nsec))
    throw change(path_);
}

void write_file(const std::string& path, std::string_view contents) {
  // A link, a pipe or a device is written through.
  std::error_code ignored;
  const auto status = std::filesystem::symlink_status(path, ignored);
  const bool replaces = !exists(status) || is_regular_file(status);
  const std::string draft = replaces ? fmt::format("{}.{}.part", path, syscall(SYS_gettid)) : path;
  FILE* file = std::fopen(whole_name(draft), "wbe");
  const bool is_written = file && std::fwrite(contents.data(), 1, contents.size(), file) == contents.size();
  if (file && std::fclose(file) == 0 && is_written && (!replaces || std::rename(draft.c_str(), path.c_str()) == 0))
    return;
  const int code = errno;
  if (replaces) unlink(draft.c_str());
  throw FileError(path, std::strerror(code), code);
}

}  // namespace tiercel
