#include "jit/code/disk_cache.h"

#include <fstream>
#include <thread>

#include "tests/support.h"

namespace tiercel {
namespace {

namespace fs = std::filesystem;

class Cache : public testing::Test {
 protected:
  void SetUp() override { ASSERT_NE(mkdtemp(root_.data()), nullptr); }
  void TearDown() override { fs::remove_all(root_); }

  fs::path folder() const { return fs::path(root_) / "kernels"; }
  DiskCache cache(int64_t most_bytes = 1 << 20) const { return {folder(), most_bytes}; }
  std::vector<fs::path> entries() const { return {fs::directory_iterator(folder()), fs::directory_iterator()}; }

 private:
  std::string root_ = fs::temp_directory_path() / "tiercel-XXXXXX";
};

TEST_F(Cache, AChangedByteOrAnotherKeysEntryIsAMiss) {
  cache().add("one", "first");
  const fs::path first = entries().front();
  EXPECT_EQ(cache().find("one"), "first");
  EXPECT_EQ(cache().find("two"), std::nullopt);
  cache().add("two", "second");
  for (const fs::path& entry : entries()) {
    if (entry != first) fs::copy_file(first, entry, fs::copy_options::overwrite_existing);
  }
  EXPECT_EQ(cache().find("two"), std::nullopt);
  std::fstream(first, std::ios::in | std::ios::out).seekp(-1, std::ios::end) << 'x';
  EXPECT_EQ(cache().find("one"), std::nullopt);
  cache().add("one", "first");
  EXPECT_EQ(cache().find("one"), "first");
}

TEST_F(Cache, AFolderThatOthersCanWriteIsNotUsed) {
  cache().add("one", "first");
  fs::permissions(folder(), fs::perms::others_write, fs::perm_options::add);
  EXPECT_EQ(cache().find("one"), std::nullopt);
  cache().add("two", "second");
  EXPECT_EQ(entries().size(), 1);
}

TEST_F(Cache, ItDropsItsLeastRecentlyUsedEntriesAndNothingElse) {
  const std::string contents(968, 'x');
  cache().add("kept", contents);
  std::ofstream(folder() / "notes.txt") << "mine";
  for (int k = 0; k < 30; ++k) {
    for (const fs::path& entry : entries())
      fs::last_write_time(entry, fs::last_write_time(entry) - std::chrono::seconds(1));
    EXPECT_EQ(cache().find("kept"), contents);
    cache(10000).add(std::to_string(k), contents);
    EXPECT_LE(entries().size(), 11);
  }
  EXPECT_EQ(cache().find("29"), contents);
  EXPECT_TRUE(fs::exists(folder() / "notes.txt"));
}

TEST_F(Cache, AReaderNeverSeesHalfOfAnEntry) {
  const std::string contents(200000, 'x');
  cache(1 << 30).add("key", contents);
  std::vector<std::jthread> users(4);
  for (std::jthread& user : users) {
    user = std::jthread([&] {
      for (int round = 0; round < 30; ++round) {
        cache(1 << 30).add("key", contents);
        EXPECT_TRUE(cache().find("key") == contents);
      }
    });
  }
}

}  // namespace
}  // namespace tiercel
