// Joins generated code to the schedules that call it, wherever the code came from.

#ifndef LIMBER_KERNELS_CPU_BINDING_H_
#define LIMBER_KERNELS_CPU_BINDING_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "kernels/cpu/listing.h"

namespace limber::kernels::cpu {

// Machine code in this process. It lives as long as this does.
class Code {
 public:
  virtual ~Code() = default;
  virtual absl::StatusOr<void*> Find(const std::string& symbol) = 0;
};

// Gives a faster way than plain C++ to run a routine, or null.
using RoutineLoader = std::unique_ptr<LoadedKernel> (*)(const Kernel& kernel);

// `code` holds all that is listed, and the result keeps it alive. `load_faster` may be null.
absl::StatusOr<LoadedKernels> Bind(const Listing& listing, std::shared_ptr<Code> code,
                                   RoutineLoader load_faster);

}  // namespace limber::kernels::cpu

#endif  // LIMBER_KERNELS_CPU_BINDING_H_
