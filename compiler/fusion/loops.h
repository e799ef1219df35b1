#ifndef LIMBER_COMPILER_FUSION_LOOPS_H_
#define LIMBER_COMPILER_FUSION_LOOPS_H_

#include "compiler/fusion/kernel_builder.h"

namespace limber::fusion {

// Merges neighbouring loops that all accesses walk as one, and moves a row loop along which a
// transposed input is contiguous next to the columns.
void TidyLoops(KernelCall& call);

}  // namespace limber::fusion

#endif  // LIMBER_COMPILER_FUSION_LOOPS_H_
