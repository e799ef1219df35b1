#include "kernels/cpu/backend.h"

#include "kernels/cpu/llvm/jit.h"
#include "kernels/cpu/onednn/convolution.h"
#include "support/status.h"

namespace limber::kernels::cpu {

absl::StatusOr<LoadedKernels> CpuBackend::Load(KernelList kernels, RegionList regions) const {
  const Listing listing(kernels, regions, options_.target, Listing::Naming::kByContent);
  ASSIGN_OR_RETURN(const std::vector<std::string> objects,
                   CompileListing(listing, ObjectCache(options_.cache_folder)));
  ASSIGN_OR_RETURN(std::unique_ptr<LinkedCode> code, LinkedCode::Link(objects));
  return Bind(listing, std::move(code), LoadWithOneDnn);
}

}  // namespace limber::kernels::cpu
