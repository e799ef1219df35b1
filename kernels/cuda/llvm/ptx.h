// All that the CUDA back end asks of LLVM. This header includes none of it.

#ifndef LIMBER_KERNELS_CUDA_LLVM_PTX_H_
#define LIMBER_KERNELS_CUDA_LLVM_PTX_H_

#include <string>

#include "absl/status/statusor.h"
#include "kernels/region.h"

namespace limber::kernels::cuda {

// Each module's first line is one of these and then the encoded kernel or region, in hexadecimal.
inline constexpr char kPtxHeading[] = "// Limber kernel ";
inline constexpr char kRegionPtxHeading[] = "// Limber region ";

// The PTX, for compute capability 7.5 and later, of a kernel that is not MissingOnDevice, or for
// null, of the check of indices.
absl::StatusOr<std::string> CompilePtx(const Kernel* kernel);
absl::StatusOr<std::string> CompilePtx(const Region& region);

}  // namespace limber::kernels::cuda

#endif  // LIMBER_KERNELS_CUDA_LLVM_PTX_H_
