#ifndef LIMBER_KERNELS_CPU_LLVM_DIRECT_CALL_H_
#define LIMBER_KERNELS_CPU_LLVM_DIRECT_CALL_H_

#include "kernels/codegen/emitter.h"
#include "kernels/cpu/abi.h"

namespace limber::kernels::cpu {

// Whether a call is not empty, stays inside its buffers, and is small: work for one thread, or for
// products, no more rows than a tile takes. Its generated function or its FewRows can then be
// called as it is. False is always safe: such a call goes through the kernel's own checks. With
// fixed sizes, all of this folds away.
llvm::Value* EmitCanCallDirectly(codegen::Emitter& e, const Kernel& kernel, const Target& target,
                                 absl::Span<llvm::Value* const> buffer_bytes,
                                 absl::Span<llvm::Value* const> parameters);

llvm::Value* EmitRows(codegen::Emitter& e, const Kernel& kernel,
                      absl::Span<llvm::Value* const> parameters);

// Makes the Patch at `patch`, which starts at row and column 0, the kernel's whole domain.
void EmitWholePatch(codegen::Emitter& e, const Kernel& kernel,
                    absl::Span<llvm::Value* const> parameters, llvm::Value* patch);

}  // namespace limber::kernels::cpu

#endif  // LIMBER_KERNELS_CPU_LLVM_DIRECT_CALL_H_
