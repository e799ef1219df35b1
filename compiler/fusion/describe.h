#ifndef LIMBER_COMPILER_FUSION_DESCRIBE_H_
#define LIMBER_COMPILER_FUSION_DESCRIBE_H_

#include "absl/functional/function_ref.h"
#include "compiler/fusion/group.h"
#include "compiler/fusion/kernel_builder.h"
#include "kernels/panels.h"

namespace limber::fusion {

// A constant that holds a matrix of weights: in panels, or if strided, one column after another.
struct PackedWeights {
  ir::Value* constant;
  kernels::Layout layout;
};
using WeightPacker = absl::FunctionRef<PackedWeights(DType, const kernels::StridedMatrix&)>;

// Describes a group's kernel. Values that are `inlined` are computed, and the others are loaded.
// A scatter's first output must start as a copy of its data, and each piece of a concat writes
// only its part.
KernelCall Describe(const Group& group, absl::FunctionRef<bool(const ir::Value*)> inlined,
                    WeightPacker pack);

KernelCall DescribeRoutine(ir::RoutineOp op);

}  // namespace limber::fusion

#endif  // LIMBER_COMPILER_FUSION_DESCRIBE_H_
