#include "ir/exported/archive.h"

#include <unzip.h>

#include <cstdio>
#include <ranges>

#include "ir/error.h"
#include "ir/limits.h"

namespace tiercel::exported {
namespace {

unzFile open_in_memory(const Bytes& bytes) {
  zlib_filefunc64_def functions{};
  fill_fopen64_filefunc(&functions);
  functions.zopen64_file = [](voidpf /*opaque*/, const void* file, int /*mode*/) -> voidpf {
    const std::span<std::byte> span = static_cast<const Bytes*>(file)->span;
    return fmemopen(span.data(), span.size(), "rb");
  };
  return unzOpen2_64(&bytes, &functions);
}

}  // namespace

Archive::Archive(const Bytes& bytes) : bytes_(bytes) {
  if (bytes.span.empty()) fail("the file is empty");
  if (!bytes.text().starts_with("PK")) fail("this is not a .pt2 file: it is not a ZIP archive");
  unzFile zip = open_in_memory(bytes);
  if (!zip) fail("the file is truncated or damaged: its ZIP archive has no directory at its end");
  zip_ = {zip, unzClose};
  int status = unzGoToFirstFile(zip);
  for (std::string name(UINT16_MAX, '\0'); status == UNZ_OK; status = unzGoToNextFile(zip)) {
    unz_file_info64 facts{};
    unz64_file_pos place{};
    if (unzGetCurrentFileInfo64(zip, &facts, name.data(), name.size(), nullptr, 0, nullptr, 0) != UNZ_OK ||
        unzGetFilePos64(zip, &place) != UNZ_OK)
      break;
    const std::string_view whole(name.data(), facts.size_filename);
    members_[std::string(whole.substr(whole.find('/') + 1))] = {place.pos_in_zip_directory, place.num_of_file,
                                                                facts.uncompressed_size, facts.compression_method == 0};
  }
  if (status != UNZ_END_OF_LIST_OF_FILE) fail("the file is truncated or damaged: its ZIP directory cannot be read");
}

std::vector<std::string> Archive::names() const {
  const auto keys = std::views::keys(members_);
  return {keys.begin(), keys.end()};
}

Bytes Archive::read_text(const std::string& name) const {
  if (has(name) && members_.at(name).size > limits::kLongestJson)
    fail("{} has {} bytes, and the limit is {} MiB", name, members_.at(name).size, limits::kLongestJson >> 20);
  return read(name);
}

Bytes Archive::read(const std::string& name, size_t alignment) const {
  const auto found = members_.find(name);
  if (found == members_.end()) fail("the file is damaged: it lacks {}", name);
  const auto [directory_offset, number, size, is_stored] = found->second;
  const auto require = [&](bool holds) {
    if (!holds) fail("the file is truncated or damaged: {} cannot be read", name);
  };
  const unz64_file_pos place{directory_offset, number};
  require(unzGoToFilePos64(zip_.get(), &place) == UNZ_OK && unzOpenCurrentFile(zip_.get()) == UNZ_OK);
  if (is_stored) {
    const uint64_t start = unzGetCurrentFileZStreamPos64(zip_.get());
    require(start <= bytes_.span.size() && size <= bytes_.span.size() - start);
    return bytes_.part(start, size, alignment);
  }
  Bytes inflated = Bytes::blank(size);
  for (std::span<std::byte> rest = inflated.span; !rest.empty();) {
    const int count = unzReadCurrentFile(zip_.get(), rest.data(), std::min<size_t>(rest.size(), 1 << 30));
    require(count > 0);
    rest = rest.subspan(count);
  }
  require(unzCloseCurrentFile(zip_.get()) == UNZ_OK);
  return inflated;
}

}  // namespace tiercel::exported
