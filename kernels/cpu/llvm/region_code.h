#ifndef LIMBER_KERNELS_CPU_LLVM_REGION_CODE_H_
#define LIMBER_KERNELS_CPU_LLVM_REGION_CODE_H_

#include <string>

#include "kernels/cpu/abi.h"
#include "llvm/IR/Module.h"

namespace limber::kernels::cpu {

// Defines a RegionFunction. `callees` has the symbol of each call's kernel.
void EmitRegion(const Region& region, const std::string& name,
                absl::Span<const std::string> callees, const Target& target, llvm::Module& module);

}  // namespace limber::kernels::cpu

#endif  // LIMBER_KERNELS_CPU_LLVM_REGION_CODE_H_
