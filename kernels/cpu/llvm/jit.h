// All that the CPU back end asks of LLVM. This header includes none of it.

#ifndef LIMBER_KERNELS_CPU_LLVM_JIT_H_
#define LIMBER_KERNELS_CPU_LLVM_JIT_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "kernels/cpu/abi.h"
#include "kernels/description.h"

namespace limber::kernels::cpu {

const Target& HostTarget();

// These give relocatable objects. Any number of threads may call them at once.
absl::StatusOr<std::string> CompileKernel(const Kernel& kernel, const std::string& symbol,
                                          const Target& target);
// `callees` has the symbol of each call's kernel.
absl::StatusOr<std::string> CompileRegion(const Region& region, const std::string& symbol,
                                          absl::Span<const std::string> callees,
                                          const Target& target);
absl::StatusOr<std::string> CompileTiles(WeightKind weights, TileGroup group, const Target& target);

// Objects linked into this process by ORC. Their code lives as long as this does.
class LinkedCode {
 public:
  static absl::StatusOr<std::unique_ptr<LinkedCode>> Link(absl::Span<const std::string> objects);
  virtual ~LinkedCode() = default;

  virtual absl::StatusOr<void*> Find(const std::string& symbol) = 0;
};

}  // namespace limber::kernels::cpu

#endif  // LIMBER_KERNELS_CPU_LLVM_JIT_H_
