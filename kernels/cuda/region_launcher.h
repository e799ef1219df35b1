#ifndef LIMBER_KERNELS_CUDA_REGION_LAUNCHER_H_
#define LIMBER_KERNELS_CUDA_REGION_LAUNCHER_H_

#include <memory>

#include "kernels/cuda/stream.h"
#include "kernels/region.h"

namespace limber::kernels::cuda {

// Whether the region is small enough to be worth a kernel, and for its state to fit shared memory.
bool SuitsDevice(const Region& region);

// Chooses the grid, and which weights stay in shared memory. Gives null if the device cannot run
// it.
absl::StatusOr<std::unique_ptr<LoadedRegion>> MakeRegionLauncher(const Context& context,
                                                                 const Region& region,
                                                                 Function entry);

}  // namespace limber::kernels::cuda

#endif  // LIMBER_KERNELS_CUDA_REGION_LAUNCHER_H_
