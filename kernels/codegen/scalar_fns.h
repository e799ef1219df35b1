#ifndef LIMBER_KERNELS_CODEGEN_SCALAR_FNS_H_
#define LIMBER_KERNELS_CODEGEN_SCALAR_FNS_H_

#include "ir/core/scalar_fn.h"
#include "kernels/codegen/emitter.h"

namespace limber::kernels::codegen {

// Applies `fn` to operands that are all scalars or all vectors of one length. `from` is the type
// of the last operand, and `to` that of the result.
llvm::Value* EmitScalarFn(Emitter& e, ScalarFn fn, llvm::ArrayRef<llvm::Value*> operands,
                          DType from, DType to);

}  // namespace limber::kernels::codegen

#endif  // LIMBER_KERNELS_CODEGEN_SCALAR_FNS_H_
