#ifndef LIMBER_KERNELS_CPU_LLVM_SWEEP_H_
#define LIMBER_KERNELS_CPU_LLVM_SWEEP_H_

#include <string>

#include "kernels/codegen/emitter.h"
#include "kernels/cpu/llvm/arithmetic.h"

namespace limber::kernels::cpu {

// Emits a SweepFunction.
void EmitSweep(codegen::Emitter& e, const Arithmetic& math, const Target& target,
               const std::string& name);

}  // namespace limber::kernels::cpu

#endif  // LIMBER_KERNELS_CPU_LLVM_SWEEP_H_
