// The LLVM IR of each GPU entry. mapping.h and region_layout.h give their arguments.

#ifndef LIMBER_KERNELS_CUDA_LLVM_ENTRIES_H_
#define LIMBER_KERNELS_CUDA_LLVM_ENTRIES_H_

#include "kernels/cuda/llvm/team.h"
#include "kernels/cuda/mapping.h"
#include "kernels/region.h"
#include "llvm/IR/Module.h"

namespace limber::kernels::cuda {

// Emits all the entries of a kernel, or for null, the check of indices.
void EmitModule(const Kernel* kernel, llvm::Module& module);
void EmitModule(const Region& region, llvm::Module& module);

// All of a kernel's work, as an entry of its own or as a stage of a region.
void EmitWork(const Kernel& kernel, Team& team);

void EmitThreadNest(const Kernel& kernel, Entry entry, Team& team);
// A team takes each row.
void EmitTopK(const Kernel& kernel, Team& team);
// A thread takes each line along the axis.
void EmitCumulative(const Kernel& kernel, Team& team);
void EmitCheckInside(Team& team);
// Has the arguments of Command::kCopy.
void EmitCopy(Team& team);

}  // namespace limber::kernels::cuda

#endif  // LIMBER_KERNELS_CUDA_LLVM_ENTRIES_H_
