#include "kernels/object_cache.h"

#include <unistd.h>

#include <chrono>
#include <filesystem>
#include <fstream>

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"

namespace limber::testing {
namespace {

namespace fs = std::filesystem;

class CacheFolderTest : public ::testing::Test {
 protected:
  void TearDown() override { fs::remove_all(folder_); }

  // Makes every file seem to have been there for a day longer.
  void WaitADay() const {
    for (const fs::path& path : fs::directory_iterator(folder_))
      fs::last_write_time(path, fs::last_write_time(path) - std::chrono::hours(24));
  }

  const fs::path folder_ =
      fs::path(::testing::TempDir()) / absl::StrCat("limber-folder-", getpid());
  const kernels::ObjectCache cache_{folder_, 1000};
  const std::string object_ = std::string(400, 'x');
};

TEST_F(CacheFolderTest, WhatHasGoneUnusedForLongestMakesRoom) {
  std::ofstream(folder_ / "0123456789abcdef.kernel.7-0.tmp") << object_;
  std::ofstream(folder_ / "notes.txt") << object_;
  for (const char* key : {"first", "second", "third"}) {
    WaitADay();
    cache_.Insert(key, object_);
  }
  EXPECT_EQ(cache_.Find("first"), object_);
  cache_.Trim();
  EXPECT_EQ(cache_.Find("first"), object_);
  EXPECT_EQ(cache_.Find("second"), std::nullopt);
  EXPECT_EQ(std::distance(fs::directory_iterator(folder_), {}), 3);
  EXPECT_TRUE(fs::exists(folder_ / "notes.txt"));
}

TEST_F(CacheFolderTest, AnEntryThatOthersMayWriteIsReplaced) {
  cache_.Insert("key", object_);
  const fs::path entry = fs::directory_iterator(folder_)->path();
  fs::permissions(entry, fs::perms::group_write, fs::perm_options::add);
  EXPECT_EQ(cache_.Find("key"), std::nullopt);
  cache_.Insert("key", object_);
  EXPECT_EQ(cache_.Find("key"), object_);
  EXPECT_EQ(fs::status(entry).permissions(), fs::perms::owner_read | fs::perms::owner_write);
}

}  // namespace
}  // namespace limber::testing
