#ifndef LIMBER_KERNELS_CPU_LLVM_SOFTMAX_H_
#define LIMBER_KERNELS_CPU_LLVM_SOFTMAX_H_

#include "kernels/codegen/emitter.h"

namespace limber::kernels::cpu {

// Emits the WeighFunction.
void EmitWeigh(codegen::Emitter& e);

}  // namespace limber::kernels::cpu

#endif  // LIMBER_KERNELS_CPU_LLVM_SOFTMAX_H_
