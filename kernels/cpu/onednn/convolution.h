#ifndef LIMBER_KERNELS_CPU_ONEDNN_CONVOLUTION_H_
#define LIMBER_KERNELS_CPU_ONEDNN_CONVOLUTION_H_

#include <memory>

#include "kernels/backend.h"

namespace limber::kernels::cpu {

// The kernel's routine as oneDNN runs it, or null if that is not one of oneDNN's or if Limber was
// built without it.
std::unique_ptr<LoadedKernel> LoadWithOneDnn(const Kernel& kernel);

}  // namespace limber::kernels::cpu

#endif  // LIMBER_KERNELS_CPU_ONEDNN_CONVOLUTION_H_
