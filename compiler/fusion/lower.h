#ifndef LIMBER_COMPILER_FUSION_LOWER_H_
#define LIMBER_COMPILER_FUSION_LOWER_H_

#include <vector>

#include "compiler/target_info.h"
#include "ir/graph.h"
#include "vm/program.h"

namespace limber::fusion {

// Replaces every tensor op with kernel calls, aliases and appends, and packs the weights for the
// target. Adds the kernels and their call sites, which the new ops refer to, to `program`.
void LowerToKernels(ir::Module& module, const TargetInfo& target, bool fuse, vm::Program& program);

}  // namespace limber::fusion

#endif  // LIMBER_COMPILER_FUSION_LOWER_H_
