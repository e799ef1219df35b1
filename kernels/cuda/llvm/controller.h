#ifndef LIMBER_KERNELS_CUDA_LLVM_CONTROLLER_H_
#define LIMBER_KERNELS_CUDA_LLVM_CONTROLLER_H_

#include "kernels/cuda/llvm/team.h"
#include "kernels/cuda/region_layout.h"

namespace limber::kernels::cuda {

// Emits what a block's controller does between two meetings with its workers: the region's steps,
// from where it left off until it has written the command at `command`. Both pointers are to shared
// memory.
void EmitController(Emitter& e, const Region& region, const RegionLayout& layout,
                    llvm::Value* state, llvm::Value* command);

}  // namespace limber::kernels::cuda

#endif  // LIMBER_KERNELS_CUDA_LLVM_CONTROLLER_H_
