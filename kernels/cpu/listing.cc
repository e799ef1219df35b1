#include "kernels/cpu/listing.h"

#include "absl/strings/str_cat.h"
#include "kernels/cpu/matmul_kernel.h"
#include "kernels/cpu/mix_kernel.h"
#include "support/arithmetic.h"
#include "support/bytes.h"

namespace limber::kernels::cpu {
namespace {

std::string Digest(const std::string& content) {
  return absl::StrCat(absl::Hex(StableHash(content), absl::kZeroPad16));
}

// A region is planned anew by each process, so its name also vouches for the plan.
std::string DigestOfPlan(Region region) {
  region.calls.clear();
  return Digest(Encode(region));
}

}  // namespace

Listing::Listing(KernelList kernels, RegionList regions, const Target& target, Naming naming)
    : kernels(kernels), regions(regions), target(target) {
  const bool is_by_content = naming == Naming::kByContent;
  for (int k = 0; k < Count(kernels); ++k) {
    const Kernel& kernel = *kernels[k];
    for (const TileGroup group : kernel.mixing ? kMixingGroups : absl::Span<const TileGroup>())
      tiles.emplace(WeightKind(), group);
    for (int p = 0; p < Count(kernel.products); ++p) {
      for (const TileGroup group : TileGroupsOf(kernel, p, target))
        tiles.emplace(WeightKind::Of(kernel, kernel.products[p]), group);
    }
    if (kernel.routine) continue;
    kernel_symbols[&kernel] =
        Summarize(kernel) + "." + (is_by_content ? Digest(Encode(kernel)) : absl::StrCat(k));
  }
  for (int r = 0; r < Count(regions); ++r) {
    region_symbols.push_back(".region." + (is_by_content
                                               ? Digest(Encode(*regions[r]))
                                               : absl::StrCat(r, ".", DigestOfPlan(*regions[r]))));
  }
}

}  // namespace limber::kernels::cpu
