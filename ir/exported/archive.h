// The ZIP archive of a .pt2 file.
#pragma once

#include <map>
#include <vector>

#include "ir/file_bytes.h"

namespace tiercel::exported {

// Members are named without the one folder that holds them all.
class Archive {
 public:
  explicit Archive(const Bytes& bytes);

  bool has(const std::string& name) const { return members_.contains(name); }
  std::vector<std::string> names() const;
  // In place, unless it was compressed or is not aligned.
  Bytes read(const std::string& name, size_t alignment = 1) const;
  // One that is longer than JSON may be is refused before it is inflated.
  Bytes read_text(const std::string& name) const;

 private:
  struct Member {
    uint64_t directory_offset, number, size;
    bool is_stored;
  };

  Bytes bytes_;
  std::shared_ptr<void> zip_;
  std::map<std::string, Member> members_;
};

}  // namespace tiercel::exported
