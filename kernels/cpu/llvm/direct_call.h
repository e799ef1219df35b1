#ifndef LIMBER_KERNELS_CPU_LLVM_DIRECT_CALL_H_
#define LIMBER_KERNELS_CPU_LLVM_DIRECT_CALL_H_

#include "kernels/codegen/emitter.h"
#include "kernels/description.h"

namespace limber::kernels::cpu {

// Whether a call of a kernel without products is small enough for one thread, is not empty, and
// stays inside its buffers, so that its generated function can be called as it is. False is always
// safe: such a call goes through the kernel's own checks. With fixed sizes, all of this folds away.
llvm::Value* EmitCanCallDirectly(codegen::Emitter& e, const Kernel& kernel,
                                 absl::Span<llvm::Value* const> buffer_bytes,
                                 absl::Span<llvm::Value* const> parameters);

// Makes the Patch at `patch`, which starts at row and column 0, the kernel's whole domain.
void EmitWholePatch(codegen::Emitter& e, const Kernel& kernel,
                    absl::Span<llvm::Value* const> parameters, llvm::Value* patch);

}  // namespace limber::kernels::cpu

#endif  // LIMBER_KERNELS_CPU_LLVM_DIRECT_CALL_H_
