// The back end that generates code as it loads. It is implemented in llvm/.

#ifndef LIMBER_KERNELS_CPU_BACKEND_H_
#define LIMBER_KERNELS_CPU_BACKEND_H_

#include <string>

#include "kernels/backend.h"
#include "kernels/cpu/abi.h"
#include "kernels/object_cache.h"

namespace limber::kernels::cpu {

// With every feature that LLVM finds in this machine.
const Target& HostTarget();

struct CpuOptions {
  Target target = HostTarget();
  std::string cache_folder = DefaultCacheFolder();
};

// Compiles all kernels when they are loaded, in parallel, or takes them from the cache. No shape
// causes another compilation.
class CpuBackend : public Backend {
 public:
  explicit CpuBackend(CpuOptions options = {}) : options_(std::move(options)) {}

  absl::StatusOr<LoadedKernels> Load(KernelList kernels, RegionList regions) const override;

 private:
  CpuOptions options_;
};

}  // namespace limber::kernels::cpu

#endif  // LIMBER_KERNELS_CPU_BACKEND_H_
