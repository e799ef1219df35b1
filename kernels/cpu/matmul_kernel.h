#ifndef LIMBER_KERNELS_CPU_MATMUL_KERNEL_H_
#define LIMBER_KERNELS_CPU_MATMUL_KERNEL_H_

#include <memory>

#include "kernels/backend.h"
#include "kernels/cpu/few_rows.h"
#include "kernels/cpu/multiply.h"

namespace limber::kernels::cpu {

// The groups that the kernel may call for this product.
std::vector<TileGroup> TileGroupsOf(const Kernel& kernel, int product_index, const Target& target);

// Runs a kernel with products. It keeps `code`, which owns all the rest, alive. `few_rows` is null
// unless the kernel suits it.
std::unique_ptr<LoadedKernel> MakeMatMulKernel(const Kernel& kernel, PatchFunction epilogue,
                                               const TileSets& tiles, const FewRows* few_rows,
                                               std::shared_ptr<const void> code);

}  // namespace limber::kernels::cpu

#endif  // LIMBER_KERNELS_CPU_MATMUL_KERNEL_H_
