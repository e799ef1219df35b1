// The register-tiled inner loops of matrix products, which all kernels share.

#ifndef LIMBER_KERNELS_CPU_LLVM_TILES_H_
#define LIMBER_KERNELS_CPU_LLVM_TILES_H_

#include "kernels/cpu/abi.h"
#include "llvm/IR/Module.h"

namespace limber::kernels::cpu {

// Emits a group of the functions of abi.h, with a tile for every shape that the target
// has registers for.
void EmitTiles(WeightKind weights, TileGroup group, const Target& target, llvm::Module& module);

}  // namespace limber::kernels::cpu

#endif  // LIMBER_KERNELS_CPU_LLVM_TILES_H_
