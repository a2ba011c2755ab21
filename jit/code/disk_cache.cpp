// An entry is named by the hash of its key, and holds a checksum of that name and of the contents, then the contents.
#include "jit/code/disk_cache.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <fstream>
#include <utility>
#include <vector>

#include "ir/support/fingerprint.h"
#include "jit/policy.h"

namespace tiercel {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kSuffix = ".kernel";
constexpr size_t kDigits = 32;

std::string digest(std::string_view bytes) {
  const Fingerprint print = fingerprint_of(bytes);
  return fmt::format("{:016x}{:016x}", print.high, print.low);
}

std::string checksum(const fs::path& entry, std::string_view contents) {
  return digest(entry.filename().string() + digest(contents));
}

// When each was last used, its size and its path. Drafts that a killed process left behind are among them.
std::vector<std::tuple<fs::file_time_type, int64_t, fs::path>> entries_in(const fs::path& folder) {
  std::vector<std::tuple<fs::file_time_type, int64_t, fs::path>> entries;
  std::error_code error;
  for (fs::directory_iterator each(folder, error); !error && each != fs::directory_iterator(); each.increment(error)) {
    std::error_code gone;
    const auto size = static_cast<int64_t>(each->file_size(gone));
    if (!gone && each->path().filename().string().find(kSuffix) == kDigits)
      entries.emplace_back(each->last_write_time(gone), size, each->path());
  }
  return entries;
}

fs::path from_variable(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

}  // namespace

DiskCache DiskCache::from_environment() {
  fs::path root = from_variable("TIERCEL_CACHE_DIR");
  if (const fs::path xdg = from_variable("XDG_CACHE_HOME"); root.empty() && xdg.is_absolute()) root = xdg / "tiercel";
  if (const fs::path home = from_variable("HOME"); root.empty() && home.is_absolute()) root = home / ".cache/tiercel";
  return {root.empty() ? root : root / "kernels", policy::kMostCachedBytes};
}

// The entries are run, so nobody else may be able to write one.
bool DiskCache::is_private() const {
  struct stat folder{};
  return stat(folder_.c_str(), &folder) == 0 && folder.st_uid == geteuid() &&
         (folder.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

std::optional<std::string> DiskCache::find(std::string_view key) const {
  const fs::path entry = folder_ / (digest(key) += kSuffix);
  std::error_code error;
  const auto size = fs::file_size(entry, error);
  if (error || size < kDigits || std::cmp_greater(size, most_bytes_) || !is_private()) return std::nullopt;
  std::string bytes(size, '\0');
  std::ifstream(entry, std::ios::binary).read(bytes.data(), std::ssize(bytes));
  if (!bytes.starts_with(checksum(entry, std::string_view(bytes).substr(kDigits)))) return std::nullopt;
  utimensat(AT_FDCWD, entry.c_str(), nullptr, 0);
  return bytes.substr(kDigits);
}

void DiskCache::add(std::string_view key, std::string_view contents) const {
  if (folder_.empty()) return;
  std::error_code ignored;
  fs::create_directories(folder_.parent_path().parent_path(), ignored);
  for (const fs::path& folder : {folder_.parent_path(), folder_}) mkdir(folder.c_str(), S_IRWXU);
  if (!is_private()) return;
  const fs::path entry = folder_ / (digest(key) += kSuffix);
  std::string draft = entry.string() + ".XXXXXX";
  const int file = mkostemp(draft.data(), O_CLOEXEC);
  if (file < 0) return;
  const std::string bytes = checksum(entry, contents) += contents;
  const bool is_whole = write(file, bytes.data(), bytes.size()) == std::ssize(bytes);
  if (close(file) != 0 || !is_whole || rename(draft.c_str(), entry.c_str()) != 0) unlink(draft.c_str());

  // Listing the folder is slow, so a process does it at its first entry and then for each sixteenth of the limit.
  static std::atomic<int64_t> unlisted = policy::kMostCachedBytes;
  unlisted += std::ssize(bytes);
  if (unlisted < most_bytes_ / 16) return;
  unlisted = 0;
  drop_least_recent();
}

DiskCache::Usage DiskCache::usage() const {
  Usage usage;
  for (const auto& [used, size, path] : entries_in(folder_)) usage = {usage.entries + 1, usage.bytes + size};
  return usage;
}

void DiskCache::clear() const {
  std::error_code ignored;
  for (const auto& [used, size, path] : entries_in(folder_)) fs::remove(path, ignored);
}

void DiskCache::drop_least_recent() const {
  auto entries = entries_in(folder_);
  std::error_code error;
  std::ranges::sort(entries, std::greater<>());
  int64_t total = 0;
  for (const auto& [used, size, path] : entries) {
    total += size;
    if (total > most_bytes_ - most_bytes_ / 16) fs::remove(path, error);
  }
}

}  // namespace tiercel
