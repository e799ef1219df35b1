#ifndef LIMBER_KERNELS_CPU_LLVM_STRIDED_H_
#define LIMBER_KERNELS_CPU_LLVM_STRIDED_H_

#include "kernels/codegen/emitter.h"
#include "kernels/cpu/abi.h"

namespace limber::kernels::cpu {

// Emits what products need for a float32 right-hand side that is not in panels: the DotsFunction
// and the PackFunction for contiguous rows.
void EmitStridedFunctions(codegen::Emitter& e);
// Emits the PackFunction for contiguous columns, which is slow to compile and seldom needed.
void EmitTransposingPack(codegen::Emitter& e, const Target& target);

}  // namespace limber::kernels::cpu

#endif  // LIMBER_KERNELS_CPU_LLVM_STRIDED_H_
