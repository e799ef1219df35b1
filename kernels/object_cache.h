#ifndef LIMBER_KERNELS_OBJECT_CACHE_H_
#define LIMBER_KERNELS_OBJECT_CACHE_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"

namespace limber::kernels {

// $LIMBER_CACHE_DIR, or limber/ in the user's cache folder. Empty if there is to be no cache.
std::string DefaultCacheFolder();

// Compiled objects on disk. An entry that is missing, damaged or cannot be
// written only costs a compilation. Any number of threads and processes may share a folder.
class ObjectCache {
 public:
  static constexpr int64_t kDefaultCapacity = int64_t{256} << 20;

  // The cache stays off unless the folder is, or can be made, the user's own and closed to others.
  explicit ObjectCache(std::string folder, int64_t capacity = kDefaultCapacity);

  // Empty if the cache is off.
  const std::string& folder() const { return folder_; }

  // `key` holds all that the object depends on.
  std::optional<std::string> Find(const std::string& key) const;
  void Insert(const std::string& key, const std::string& object) const;

  struct Recipe {
    std::string key;
    std::function<absl::StatusOr<std::string>()> build;
  };
  // An object for each recipe. Those that are missing are built, in parallel, and kept.
  absl::StatusOr<std::vector<std::string>> FindOrBuild(absl::Span<const Recipe> recipes) const;

  // Removes the entries that have gone unused for longest, until the rest fit the capacity.
  void Trim() const;

 private:
  std::string PathOf(const std::string& key) const;

  std::string folder_;
  int64_t capacity_;
};

}  // namespace limber::kernels

#endif  // LIMBER_KERNELS_OBJECT_CACHE_H_
