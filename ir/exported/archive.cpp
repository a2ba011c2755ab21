#include "ir/exported/archive.h"

#include <zip.h>

#include <ranges>

#include "ir/support/error.h"
#include "ir/support/limits.h"

namespace tiercel::exported {
namespace {

// What libzip reads a file through. It is libzip's to free.
struct Source {
  const InputFile& file;
  size_t position = 0;

  zip_int64_t read(std::span<std::byte> into) {
    into = into.first(std::min(into.size(), file.size() - position));
    try {
      file.read(position, into);
    } catch (const Error&) {
      return -1;
    }
    position += into.size();
    return std::ssize(into);
  }

  static zip_int64_t serve(void* state, void* data, zip_uint64_t length, zip_source_cmd_t command) {
    auto* source = static_cast<Source*>(state);
    switch (command) {
      case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_SEEKABLE;
      case ZIP_SOURCE_READ: return source->read({static_cast<std::byte*>(data), length});
      case ZIP_SOURCE_TELL: return static_cast<zip_int64_t>(source->position);
      case ZIP_SOURCE_SEEK: {
        const zip_int64_t place =
            zip_source_seek_compute_offset(source->position, source->file.size(), data, length, nullptr);
        if (place >= 0) source->position = place;
        return place < 0 ? -1 : 0;
      }
      case ZIP_SOURCE_STAT:
        *static_cast<zip_stat_t*>(data) = {.valid = ZIP_STAT_SIZE, .size = source->file.size()};
        return sizeof(zip_stat_t);
      case ZIP_SOURCE_ERROR: {
        const zip_error_t error{.zip_err = ZIP_ER_READ};
        return zip_error_to_data(&error, data, length);
      }
      case ZIP_SOURCE_FREE: delete source; return 0;
      default: return 0;
    }
  }
};

std::shared_ptr<zip_t> opened(const InputFile& file) {
  if (file.size() == 0) fail("the file is empty");
  if (file.first_bytes(2).text() != "PK") fail("this is not a .pt2 file: it is not a ZIP archive");
  auto state = std::make_unique<Source>(file);
  zip_source_t* source = zip_source_function_create(Source::serve, state.get(), nullptr);
  if (!source) throw std::bad_alloc();
  std::ignore = state.release();
  if (zip_t* archive = zip_open_from_source(source, ZIP_RDONLY, nullptr)) return {archive, zip_discard};
  zip_source_free(source);
  fail("the file is truncated or damaged: the directory at the end of its ZIP archive cannot be read");
}

}  // namespace

Archive::Archive(const InputFile& file) : file_size_(file.size()), zip_(opened(file)) {
  for (zip_int64_t number = 0; number < zip_get_num_entries(zip_.get(), 0); ++number) {
    zip_stat_t facts{};
    if (zip_stat_index(zip_.get(), number, ZIP_FL_ENC_RAW, &facts) != 0)
      fail("the file is damaged: its ZIP directory cannot be read");
    const std::string_view whole = facts.name;
    members_[std::string(whole.substr(whole.find('/') + 1))] = {facts.index, facts.size,
                                                                facts.comp_method == ZIP_CM_STORE, facts.crc != 0};
  }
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

Bytes Archive::read(const std::string& name) const {
  const auto found = members_.find(name);
  if (found == members_.end()) fail("the file is damaged: it lacks {}", name);
  const auto [number, size, is_stored, has_checksum] = found->second;
  const auto require = [&](bool holds) {
    if (!holds) fail("the file is truncated or damaged: {} cannot be read", name);
  };
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> member(zip_fopen_index(zip_.get(), number, 0), zip_fclose);
  require(member && (!is_stored || size <= file_size_));
  // In pieces, so that libzip sums each while it is in the cache.
  constexpr size_t kPiece = 1 << 18;
  Bytes contents = Bytes::blank(size);
  for (std::span<std::byte> rest = contents.span; !rest.empty();) {
    const zip_int64_t count = zip_fread(member.get(), rest.data(), std::min(rest.size(), kPiece));
    require(count > 0);
    rest = rest.subspan(count);
  }
  // Reading past the end tests the checksum. PyTorch can be told to write zeros for them.
  if (char beyond = 0; has_checksum && zip_fread(member.get(), &beyond, 1) != 0)
    fail("the file is damaged: {} does not match its checksum", name);
  return contents;
}

}  // namespace tiercel::exported
