#include "kernels/cuda/region_layout.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "ir/core/limits.h"
#include "support/arithmetic.h"
#include "support/bytes.h"

namespace limber::kernels::cuda {

RegionLayout::RegionLayout(const Region& region) {
  int arguments = Command::kCopyArguments;
  for (const Kernel* kernel : region.calls) {
    if (MissingOnDevice(*kernel) || std::ranges::count(stages, kernel) > 0) continue;
    stages.push_back(kernel);
    arguments = std::max(arguments, Count(kernel->buffers) + kernel->num_parameters);
  }
  int64_t end = sizeof(RegionHeader);
  const auto take = [&](size_t count, size_t size) {
    return std::exchange(end, end + static_cast<int64_t>(count * size));
  };
  integers = take(region.integers.size(), 8);
  tensors = take(region.tensors.size(), sizeof(RegionTensor));
  memories = take(region.num_slots + region.tensors.size(), sizeof(DeviceMemory));
  kept_weights = take(region.calls.size(), 8);
  command_bytes = int64_t{sizeof(Command)} + int64_t{8} * arguments;
  commands = take(2, command_bytes);
  weights = RoundUp(end, 16);
}

int64_t KeptColumnBytes(const Kernel& kernel) {
  if (kernel.products.empty() || kernel.extents[kernel.rank - 1].is_parameter ||
      !SharesWeights(kernel) || IsOrdered(kernel))
    return 0;
  int64_t bytes = 0;
  for (const Product& product : kernel.products) {
    const Size& depth = product.depth;
    if (product.layout != Layout::kStrided || depth.is_parameter || depth.value <= 0 ||
        depth.value > kMaxExtent || depth.value % 4 != 0 || !product.depth_stride.Is(1) ||
        product.column_stride != depth || product.rhs.offset.is_parameter)
      return 0;
    bytes += 4 * depth.value;
  }
  return bytes;
}

std::string EntryName(const Region& region) {
  return absl::StrCat("region_", absl::Hex(StableHash(Encode(region)), absl::kZeroPad16));
}

}  // namespace limber::kernels::cuda
