// The scalar functions that Limber has no code of its own for come from libclc on a GPU.

#ifndef LIMBER_KERNELS_CUDA_LLVM_MATH_LIBRARY_H_
#define LIMBER_KERNELS_CUDA_LLVM_MATH_LIBRARY_H_

#include "ir/core/scalar_fn.h"
#include "kernels/codegen/emitter.h"

namespace limber::kernels::cuda {

// For a function that NeedsMathLibrary.
llvm::Value* CallMathLibrary(codegen::Emitter& e, ScalarFn fn,
                             llvm::ArrayRef<llvm::Value*> operands);

// Replaces those calls by their definitions, once the module is complete.
void InlineMathLibrary(llvm::Module& module);

}  // namespace limber::kernels::cuda

#endif  // LIMBER_KERNELS_CUDA_LLVM_MATH_LIBRARY_H_
