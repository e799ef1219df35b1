#ifndef LIMBER_KERNELS_CPU_PROCESSOR_H_
#define LIMBER_KERNELS_CPU_PROCESSOR_H_

#include <set>
#include <string>

#include "kernels/cpu/abi.h"

namespace limber::kernels::cpu {

// A kind of CPU, in terms that can be checked without LLVM.
struct Processor {
  std::string architecture;        // "x86_64" or "aarch64".
  std::set<std::string> features;  // LLVM's names, for those that generated code has a use for.
};

const Processor& HostProcessor();

// The target whose code runs on all such CPUs. It prefers what the host does.
Target TargetOf(const Processor& processor);

}  // namespace limber::kernels::cpu

#endif  // LIMBER_KERNELS_CPU_PROCESSOR_H_
