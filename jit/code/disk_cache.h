// Compiled kernels on disk. It is disposable: whatever goes wrong with it is a miss, and never an error.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace tiercel {

class DiskCache {
 public:
  // An empty folder means no cache.
  DiskCache(std::filesystem::path folder, int64_t most_bytes) : folder_(std::move(folder)), most_bytes_(most_bytes) {}
  // In TIERCEL_CACHE_DIR, or else the XDG cache folder.
  static DiskCache from_environment();

  // A key is everything that the contents depend on.
  std::optional<std::string> find(std::string_view key) const;
  void add(std::string_view key, std::string_view contents) const;

  struct Usage {
    int64_t entries = 0, bytes = 0;
  };

  const std::filesystem::path& folder() const { return folder_; }
  int64_t most_bytes() const { return most_bytes_; }
  Usage usage() const;
  // Removes the entries, and nothing else that the folder holds.
  void clear() const;

 private:
  bool is_private() const;
  void drop_least_recent() const;

  std::filesystem::path folder_;
  int64_t most_bytes_;
};

}  // namespace tiercel
