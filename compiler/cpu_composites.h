// The composite ops that the CPU back end has a form of its own for, and when that is faster.

#ifndef LIMBER_COMPILER_CPU_COMPOSITES_H_
#define LIMBER_COMPILER_CPU_COMPOSITES_H_

#include "ir/builder.h"

namespace limber {

// The CPU's `TargetInfo::take`.
ir::Value* TakeOnCpu(ir::Builder& builder, const ir::Op& composite);

}  // namespace limber

#endif  // LIMBER_COMPILER_CPU_COMPOSITES_H_
