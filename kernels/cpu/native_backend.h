#ifndef LIMBER_KERNELS_CPU_NATIVE_BACKEND_H_
#define LIMBER_KERNELS_CPU_NATIVE_BACKEND_H_

#include <string>

#include "kernels/backend.h"
#include "kernels/cpu/binding.h"

namespace limber::kernels::cpu {

struct NativeOptions {
  std::string library;  // Its path.
  // The file that the kernels come from, and what stands for its contents.
  std::string executable;
  std::string fingerprint;
  RoutineLoader load_faster = nullptr;
};

// Takes its code from a library that was compiled ahead of time. It does not load one that was made
// for another executable, release or CPU.
class NativeBackend : public Backend {
 public:
  explicit NativeBackend(NativeOptions options) : options_(std::move(options)) {}

  absl::StatusOr<LoadedKernels> Load(KernelList kernels, RegionList regions) const override;

 private:
  // Errors are worded to follow the library's name.
  absl::StatusOr<LoadedKernels> LoadFrom(absl::string_view file, KernelList kernels,
                                         RegionList regions) const;

  NativeOptions options_;
};

}  // namespace limber::kernels::cpu

#endif  // LIMBER_KERNELS_CPU_NATIVE_BACKEND_H_
