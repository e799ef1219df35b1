#include "bindings/python/cache.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "absl/strings/str_cat.h"
#include "bindings/python/gil.h"
#include "kernels/object_cache.h"

namespace limber::python {
namespace {

namespace nb = nanobind;

std::string Digest(const nb::ndarray<const uint8_t, nb::c_contig, nb::device::cpu>& content) {
  const WithoutGil release;
  const XXH128_hash_t hash = XXH3_128bits(content.data(), content.size());
  return absl::StrCat(absl::Hex(hash.high64, absl::kZeroPad16),
                      absl::Hex(hash.low64, absl::kZeroPad16));
}

std::optional<std::filesystem::path> CacheFolder() {
  const kernels::ObjectCache cache(kernels::DefaultCacheFolder());
  if (cache.folder().empty()) return std::nullopt;
  return cache.folder();
}

}  // namespace

void DefineCacheFunctions(nb::module_& module) {
  module.def("digest", Digest);
  module.def("cache_folder", CacheFolder);
}

}  // namespace limber::python
