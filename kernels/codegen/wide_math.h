// Inline functions that compute in float64, on scalars or vectors. They treat zeros, infinities
// and NaN as C does.

#ifndef LIMBER_KERNELS_CODEGEN_WIDE_MATH_H_
#define LIMBER_KERNELS_CODEGEN_WIDE_MATH_H_

#include "absl/functional/function_ref.h"
#include "kernels/codegen/emitter.h"

namespace limber::kernels::codegen {

// Of float64, within four units in the last place. A sigmoid below 6e-309 is zero.
llvm::Value* EmitWideExp(Emitter& e, llvm::Value* x);
llvm::Value* EmitWideLog(Emitter& e, llvm::Value* x);
llvm::Value* EmitWideSigmoid(Emitter& e, llvm::Value* x);
llvm::Value* EmitWideTanh(Emitter& e, llvm::Value* x);

// Of float32, within 0.6 units in the last place, so a power that float32 can hold is exact.
llvm::Value* EmitPow(Emitter& e, llvm::Value* x, llvm::Value* y);
// C's fmod of float32. Quotients beyond 2^28 and infinite divisors are left to `call_library`.
llvm::Value* EmitRemainder(Emitter& e, llvm::Value* x, llvm::Value* y,
                           absl::FunctionRef<llvm::Value*()> call_library);

}  // namespace limber::kernels::codegen

#endif  // LIMBER_KERNELS_CODEGEN_WIDE_MATH_H_
