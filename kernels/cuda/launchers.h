#ifndef LIMBER_KERNELS_CUDA_LAUNCHERS_H_
#define LIMBER_KERNELS_CUDA_LAUNCHERS_H_

#include <map>
#include <memory>

#include "kernels/backend.h"
#include "kernels/cuda/mapping.h"
#include "kernels/cuda/stream.h"

namespace limber::kernels::cuda {

// A function for each of a kernel's entries.
using Entries = std::map<Entry, Function>;

// The kernel must outlive it.
std::unique_ptr<LoadedKernel> MakeLauncher(const Kernel& kernel, Entries entries);

}  // namespace limber::kernels::cuda

#endif  // LIMBER_KERNELS_CUDA_LAUNCHERS_H_
