#ifndef LIMBER_KERNELS_CPU_HELPERS_H_
#define LIMBER_KERNELS_CPU_HELPERS_H_

#include "absl/types/span.h"

namespace limber::kernels::cpu {

// A function of the runtime that generated code calls by name.
struct Helper {
  const char* name;
  void* address;
};

absl::Span<const Helper> Helpers();

}  // namespace limber::kernels::cpu

#endif  // LIMBER_KERNELS_CPU_HELPERS_H_
