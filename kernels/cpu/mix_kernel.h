#ifndef LIMBER_KERNELS_CPU_MIX_KERNEL_H_
#define LIMBER_KERNELS_CPU_MIX_KERNEL_H_

#include <memory>

#include "kernels/backend.h"
#include "kernels/cpu/abi.h"
#include "kernels/cpu/multiply.h"

namespace limber::kernels::cpu {

// The float32 functions that such a kernel calls.
inline constexpr TileGroup kMixingGroups[] = {TileGroup::kNarrow,    TileGroup::kWide,
                                              TileGroup::kOneRow,    TileGroup::kStrided,
                                              TileGroup::kTranspose, TileGroup::kSoftmax};

// Runs a kernel that mixes, in memory that does not grow with its rows or its columns. It keeps
// `code` alive.
std::unique_ptr<LoadedKernel> MakeMixKernel(const Kernel& kernel, PatchFunction score,
                                            const TileSet& tiles, std::shared_ptr<const void> code);

}  // namespace limber::kernels::cpu

#endif  // LIMBER_KERNELS_CPU_MIX_KERNEL_H_
