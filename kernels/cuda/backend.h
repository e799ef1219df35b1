#ifndef LIMBER_KERNELS_CUDA_BACKEND_H_
#define LIMBER_KERNELS_CUDA_BACKEND_H_

#include <string>

#include "kernels/backend.h"
#include "kernels/object_cache.h"

namespace limber::kernels::cuda {

struct CudaOptions {
  // Lets cuBLAS round the operands of products to ten bits of mantissa.
  bool allow_tf32 = false;
  std::string cache_folder = DefaultCacheFolder();
};

// Generates PTX for all kernels when they are loaded, and has the driver compile it for its GPU.
class CudaBackend : public Backend {
 public:
  // `host` loads the kernels that the GPU has no code for. It must outlive this.
  CudaBackend(const Backend* host, CudaOptions options)
      : host_(*host), options_(std::move(options)) {}

  absl::StatusOr<LoadedKernels> Load(KernelList kernels, RegionList regions) const override;

 private:
  const Backend& host_;
  CudaOptions options_;
};

}  // namespace limber::kernels::cuda

#endif  // LIMBER_KERNELS_CUDA_BACKEND_H_
