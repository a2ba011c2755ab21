// The ZIP archive of a .pt2 file.
#pragma once

#include <map>
#include <vector>

#include "ir/support/file_bytes.h"

struct zip;

namespace tiercel::exported {

// Members are named without the one folder that holds them all.
class Archive {
 public:
  // The file must outlive it.
  explicit Archive(const InputFile& file);

  bool has(const std::string& name) const { return members_.contains(name); }
  std::vector<std::string> names() const;
  Bytes read(const std::string& name) const;
  // One that is longer than JSON may be is refused before it is inflated.
  Bytes read_text(const std::string& name) const;

 private:
  struct Member {
    uint64_t number, size;
    bool is_stored, has_checksum;
  };

  size_t file_size_;
  std::shared_ptr<::zip> zip_;
  std::map<std::string, Member> members_;
};

}  // namespace tiercel::exported
