// Compiles ahead of time what NativeBackend loads. This header includes nothing of LLVM.

#ifndef LIMBER_KERNELS_CPU_LLVM_NATIVE_LIBRARY_H_
#define LIMBER_KERNELS_CPU_LLVM_NATIVE_LIBRARY_H_

#include <map>
#include <string>

#include "absl/status/status.h"
#include "kernels/backend.h"
#include "kernels/cpu/processor.h"

namespace limber::kernels::cpu {

// The CPUs that code can be made for, by the names that users give.
const std::map<std::string, Processor>& NamedProcessors();

struct LibraryOptions {
  std::string path;
  std::string cpu = "host";  // One of NamedProcessors().
  std::string linker = {};   // A program that takes GNU ld's flags. By default, that of binutils.
};

// `fingerprint` stands for the executable that the kernels and regions are of.
absl::Status WriteNativeLibrary(KernelList kernels, RegionList regions,
                                const std::string& fingerprint, const LibraryOptions& options);

}  // namespace limber::kernels::cpu

#endif  // LIMBER_KERNELS_CPU_LLVM_NATIVE_LIBRARY_H_
