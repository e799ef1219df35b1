// An entry is a checksum of the rest, the key, and the object.

#include "kernels/object_cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <ctime>
#include <filesystem>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "kernels/thread_team.h"
#include "support/arithmetic.h"
#include "support/files.h"

namespace limber::kernels {
namespace {

namespace fs = std::filesystem;

constexpr char kExtension[] = ".kernel";
constexpr int kChecksumDigits = 16;
// An entry's time of change is that of its last use, to within this.
constexpr int kSecondsBetweenTouches = 3600;

std::string Checksum(absl::string_view bytes) {
  return absl::StrCat(absl::Hex(StableHash(bytes), absl::kZeroPad16));
}

// Entries are code that will run, so nobody else may be able to write them.
bool IsPrivate(const struct stat& info) {
  return info.st_uid == geteuid() && (info.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

bool MakePrivateFolder(const std::string& folder) {
  std::error_code ignored;
  fs::create_directories(fs::path(folder).parent_path(), ignored);
  mkdir(folder.c_str(), 0700);
  struct stat info{};
  return stat(folder.c_str(), &info) == 0 && S_ISDIR(info.st_mode) && IsPrivate(info);
}

// Empty unless it is a file of the user's own, and no larger than `most_bytes`. The open file is
// what is checked, since whoever owns a folder further up could swap the cache's for another.
std::string ReadEntry(const std::string& path, int64_t most_bytes) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
  if (file < 0) return "";
  const absl::Cleanup closer = [file] { close(file); };
  struct stat info{};
  if (fstat(file, &info) != 0 || !S_ISREG(info.st_mode) || !IsPrivate(info) ||
      info.st_size > most_bytes)
    return "";
  std::string entry(info.st_size, '\0');
  if (read(file, entry.data(), entry.size()) != info.st_size) return "";
  if (std::time(nullptr) - info.st_mtime > kSecondsBetweenTouches) futimens(file, nullptr);
  return entry;
}

// A process that is killed may leave a draft.
bool IsEntryOrDraft(absl::string_view name) {
  const absl::string_view ending = absl::ClippedSubstr(name, kChecksumDigits);
  return ending == kExtension ||
         (absl::StartsWith(ending, kExtension) && absl::EndsWith(ending, ".tmp"));
}

}  // namespace

std::string DefaultCacheFolder() {
  if (const char* chosen = std::getenv("LIMBER_CACHE_DIR")) return chosen;
  if (const char* base = std::getenv("XDG_CACHE_HOME"); base && *base)
    return absl::StrCat(base, "/limber");
  if (const char* home = std::getenv("HOME"); home && *home)
    return absl::StrCat(home, "/.cache/limber");
  return "";
}

ObjectCache::ObjectCache(std::string folder, int64_t capacity)
    : folder_(std::move(folder)), capacity_(capacity) {
  if (!folder_.empty() && !MakePrivateFolder(folder_)) folder_.clear();
}

std::string ObjectCache::PathOf(const std::string& key) const {
  return absl::StrCat(folder_, "/", Checksum(key), kExtension);
}

std::optional<std::string> ObjectCache::Find(const std::string& key) const {
  if (folder_.empty()) return std::nullopt;
  const std::string entry = ReadEntry(PathOf(key), capacity_);
  const absl::string_view rest = absl::ClippedSubstr(entry, kChecksumDigits);
  if (!absl::StartsWith(entry, Checksum(rest)) || !absl::StartsWith(rest, key)) return std::nullopt;
  return std::string(rest.substr(key.size()));
}

void ObjectCache::Insert(const std::string& key, const std::string& object) const {
  if (folder_.empty()) return;
  const std::string rest = key + object;
  const std::string path = PathOf(key);
  // Whatever has the name may be a link or a pipe, which would be written through.
  std::error_code ignored;
  fs::remove(path, ignored);
  if (WriteFileAtomically(path, {Checksum(rest), rest}).ok()) chmod(path.c_str(), 0600);
}

absl::StatusOr<std::vector<std::string>> ObjectCache::FindOrBuild(
    absl::Span<const Recipe> recipes) const {
  std::vector<std::string> objects(recipes.size());
  std::vector<int> missing;
  for (int r = 0; r < Count(recipes); ++r) {
    std::optional<std::string> found = Find(recipes[r].key);
    if (found) {
      objects[r] = *std::move(found);
    } else {
      missing.push_back(r);
    }
  }
  if (missing.empty()) return objects;

  std::vector<absl::Status> statuses(missing.size());
  std::atomic<int> next = 0;
  ThreadTeam threads(AvailableCores());
  threads.Run(threads.Muster(Count(missing)), [&](int) {
    for (int i = next++; i < Count(missing); i = next++) {
      const Recipe& recipe = recipes[missing[i]];
      absl::StatusOr<std::string> built = recipe.build();
      statuses[i] = built.status();
      if (built.ok()) Insert(recipe.key, objects[missing[i]] = *std::move(built));
    }
  });
  Trim();
  for (const absl::Status& status : statuses) RETURN_IF_ERROR(status);
  return objects;
}

void ObjectCache::Trim() const {
  if (folder_.empty()) return;
  struct Entry {
    int64_t used;
    int64_t bytes;
    fs::path path;
  };
  std::vector<Entry> entries;
  int64_t total = 0;
  std::error_code error;
  for (fs::directory_iterator it(folder_, error); !error && it != fs::directory_iterator();
       it.increment(error)) {
    struct stat info{};
    if (!IsEntryOrDraft(it->path().filename().string()) || stat(it->path().c_str(), &info) != 0)
      continue;
    entries.push_back({info.st_mtime, info.st_size, it->path()});
    total += info.st_size;
  }
  std::ranges::sort(entries, {}, &Entry::used);
  for (const Entry& entry : entries) {
    if (total <= capacity_) break;
    fs::remove(entry.path, error);
    total -= entry.bytes;
  }
}

}  // namespace limber::kernels
