#ifndef LIMBER_COMPILER_FUSION_LOOPS_H_
#define LIMBER_COMPILER_FUSION_LOOPS_H_

#include "compiler/fusion/kernel_builder.h"

namespace limber::fusion {

// Merges neighbouring loops that all accesses walk as one, and chooses the innermost row loop:
// one along which a transposed input is contiguous, or else one that is not short. A reduction ends
// with a variable along which it reads neighbours.
void TidyLoops(KernelCall& call);

}  // namespace limber::fusion

#endif  // LIMBER_COMPILER_FUSION_LOOPS_H_
