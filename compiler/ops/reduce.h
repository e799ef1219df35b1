// Reductions, and the normalisations built on them. Reduced axes are kept, with length 1.

#ifndef LIMBER_COMPILER_OPS_REDUCE_H_
#define LIMBER_COMPILER_OPS_REDUCE_H_

#include <vector>

#include "compiler/ops/tensor.h"

namespace limber::ops {

using Axes = std::vector<int>;

// begin, ..., end - 1.
Axes AxisRange(int begin, int end);
// Removes axes that a reduction kept.
Tensor DropAxes(Tensor x, const Axes& axes);

Tensor Reduce(ScalarFn fn, Tensor x, const Axes& axes);
inline Tensor Sum(Tensor x, const Axes& axes) { return Reduce(ScalarFn::kAdd, x, axes); }
// That of integers is rounded towards zero, and does not overflow.
Tensor Mean(Tensor x, const Axes& axes);
Tensor LogSumExp(Tensor x, const Axes& axes);

// The int64 index of the first or last extreme, for kMin or kMax. NaN is the extreme of both.
Tensor ArgExtreme(ScalarFn fn, Tensor x, int axis, bool last = false);

Tensor Softmax(Tensor x, const Axes& axes);
Tensor LogSoftmax(Tensor x, const Axes& axes);

struct Standardized {
  Tensor result;
  Tensor mean;
  Tensor inverse_deviation;
};
// (x - mean) / sqrt(variance + epsilon).
Standardized Standardize(Tensor x, const Axes& axes, double epsilon);

// 1 / sqrt(mean(x * x) + epsilon).
Tensor InverseRootMeanSquare(Tensor x, const Axes& axes, double epsilon);

// Running sums or products, for kAdd or kMul, along the middle axis of a rank-3 tensor.
Tensor Cumulative(ScalarFn fn, Tensor x);

// `x` as [before, axis, after], for an axis that may be known only at run time.
Tensor AroundAxis(Tensor x, const Dim& axis);

}  // namespace limber::ops

#endif  // LIMBER_COMPILER_OPS_REDUCE_H_
