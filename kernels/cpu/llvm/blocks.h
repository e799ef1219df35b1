// The functions that read weights in blocks.

#ifndef LIMBER_KERNELS_CPU_LLVM_BLOCKS_H_
#define LIMBER_KERNELS_CPU_LLVM_BLOCKS_H_

#include "kernels/codegen/emitter.h"
#include "kernels/cpu/abi.h"

namespace limber::kernels::cpu {

// The PackFunction that gives tiles their float32 weights.
void EmitUnpack(codegen::Emitter& e, WeightKind weights);

// The RowFunction, which multiplies by the codes themselves and scales each block's sum. It always
// goes forwards.
void EmitRowOnBlocks(codegen::Emitter& e, WeightKind weights);

}  // namespace limber::kernels::cpu

#endif  // LIMBER_KERNELS_CPU_LLVM_BLOCKS_H_
