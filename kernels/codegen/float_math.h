// Inline float32 transcendentals, on scalars or vectors. Each is within a few units in the last
// place, keeps NaN, and is exact at the infinities. A sigmoid below 3e-39 is zero.

#ifndef LIMBER_KERNELS_CODEGEN_FLOAT_MATH_H_
#define LIMBER_KERNELS_CODEGEN_FLOAT_MATH_H_

#include "kernels/codegen/emitter.h"

namespace limber::kernels::codegen {

llvm::Value* EmitExp(Emitter& e, llvm::Value* x);
// For x <= 0, and cheaper. A result below 5e-38 is zero.
llvm::Value* EmitExpOfNegative(Emitter& e, llvm::Value* x);
llvm::Value* EmitLog(Emitter& e, llvm::Value* x);
llvm::Value* EmitSigmoid(Emitter& e, llvm::Value* x);
llvm::Value* EmitTanh(Emitter& e, llvm::Value* x);
llvm::Value* EmitErf(Emitter& e, llvm::Value* x);

}  // namespace limber::kernels::codegen

#endif  // LIMBER_KERNELS_CODEGEN_FLOAT_MATH_H_
