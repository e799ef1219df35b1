// Inline float32 circular and hyperbolic functions and their inverses, on scalars or vectors. Each
// is within four units in the last place, with or without fused multiply-adds, and treats zeros,
// infinities and NaN as C does. No lane's result depends on another lane.

#ifndef LIMBER_KERNELS_CODEGEN_TRIGONOMETRY_H_
#define LIMBER_KERNELS_CODEGEN_TRIGONOMETRY_H_

#include "absl/functional/function_ref.h"
#include "ir/core/scalar_fn.h"
#include "kernels/codegen/emitter.h"

namespace limber::kernels::codegen {

// Sine, cosine or tangent, the first two also of float64. Arguments beyond 1e8 take their results
// from `call_library`.
llvm::Value* EmitPeriodic(Emitter& e, ScalarFn fn, llvm::Value* x,
                          absl::FunctionRef<llvm::Value*()> call_library);
llvm::Value* EmitAsin(Emitter& e, llvm::Value* x);
llvm::Value* EmitAcos(Emitter& e, llvm::Value* x);
llvm::Value* EmitAtan(Emitter& e, llvm::Value* x);
llvm::Value* EmitSinh(Emitter& e, llvm::Value* x);
llvm::Value* EmitCosh(Emitter& e, llvm::Value* x);
llvm::Value* EmitAsinh(Emitter& e, llvm::Value* x);
llvm::Value* EmitAcosh(Emitter& e, llvm::Value* x);
llvm::Value* EmitAtanh(Emitter& e, llvm::Value* x);

}  // namespace limber::kernels::codegen

#endif  // LIMBER_KERNELS_CODEGEN_TRIGONOMETRY_H_
