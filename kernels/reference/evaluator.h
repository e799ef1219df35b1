#ifndef LIMBER_KERNELS_REFERENCE_EVALUATOR_H_
#define LIMBER_KERNELS_REFERENCE_EVALUATOR_H_

#include <memory>

#include "kernels/backend.h"

namespace limber::kernels {

// Evaluates descriptions one scalar at a time, as plainly as can be. It folds constants, and is
// what the other back ends are tested against.
std::unique_ptr<LoadedKernel> LoadReference(const Kernel& kernel);

// The node that is the origin of the first NaN that a call stores. The call must have run, and
// nothing is written.
std::optional<int> TraceNan(const Kernel& kernel, const Launch& launch);

class ReferenceBackend : public Backend {
 public:
  absl::StatusOr<LoadedKernels> Load(KernelList kernels, RegionList regions) const override;
};

}  // namespace limber::kernels

#endif  // LIMBER_KERNELS_REFERENCE_EVALUATOR_H_
