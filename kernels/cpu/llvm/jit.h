// All that the CPU back end asks of LLVM. This header includes none of it.

#ifndef LIMBER_KERNELS_CPU_LLVM_JIT_H_
#define LIMBER_KERNELS_CPU_LLVM_JIT_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "kernels/cpu/backend.h"
#include "kernels/cpu/binding.h"
#include "kernels/cpu/listing.h"
#include "kernels/object_cache.h"

namespace limber::kernels::cpu {

// Relocatable objects with all that is listed. Only a listing by content may use a cache that is
// on.
absl::StatusOr<std::vector<std::string>> CompileListing(const Listing& listing,
                                                        const ObjectCache& cache);

// Objects linked into this process by ORC.
class LinkedCode : public Code {
 public:
  static absl::StatusOr<std::unique_ptr<LinkedCode>> Link(absl::Span<const std::string> objects);
};

}  // namespace limber::kernels::cpu

#endif  // LIMBER_KERNELS_CPU_LLVM_JIT_H_
