#include "compiler/ops/reduce.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "compiler/ops/activation.h"
#include "compiler/ops/routine.h"
#include "compiler/ops/shape.h"

namespace limber::ops {
namespace {

// Quotients and remainders are summed apart, since 64 bits may not hold the elements' own sum.
Tensor IntegerMean(Tensor x, const Axes& axes, const Dim& count) {
  const Tensor wide = WidenForRoutine(x);
  const Tensor rest = Sum(Apply(ScalarFn::kFloorMod, {wide, count}), axes);
  const Tensor floor = Sum(Apply(ScalarFn::kFloorDiv, {wide, count}), axes) + rest / count;
  const Tensor is_whole = IsEqual(Apply(ScalarFn::kRem, {rest, count}), 0);
  return Cast(Where((floor >= 0) | is_whole, floor, floor + 1), x.dtype());
}

// For elements whose largest is 0. Its 1 stays out of the sum, where it would swallow small terms.
Tensor LogSumExpBelowZero(Tensor x, const Axes& axes) {
  const Tensor is_largest = IsEqual(x, 0);
  return Log1p(Sum(Where(is_largest, 0, Exp(x)), axes) +
               (Sum(Cast(is_largest, x.dtype()), axes) - 1));
}

}  // namespace

Axes AxisRange(int begin, int end) {
  Axes axes(std::max(end - begin, 0));
  std::iota(axes.begin(), axes.end(), begin);
  return axes;
}

Tensor DropAxes(Tensor x, const Axes& axes) {
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    if (std::ranges::count(axes, axis) != 0) x = SelectAt(x, axis, 0);
  }
  return x;
}

Tensor Reduce(ScalarFn fn, Tensor x, const Axes& axes) {
  Composer& c = x.composer();
  if (axes.empty()) return x;
  if (!Accepts(fn, x.dtype())) {
    c.Fail(Message::Of("cannot reduce ", NameOf(x.dtype()), " with ", InfoOf(fn).name));
    fn = ScalarFn::kMax;
    x = Widen(x);
  }
  Tensor result = x.With(c.Reduce(fn, x.value(), axes));
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::count(axes, axis) != 0) result = Unsqueeze(result, axis);
  }
  return result;
}

Tensor Mean(Tensor x, const Axes& axes) {
  Dim count = 1;
  for (const int axis : axes) count = count * x.dim(axis);
  return IsInteger(x.dtype()) ? IntegerMean(x, axes, count) : Sum(x, axes) / count;
}

Tensor LogSumExp(Tensor x, const Axes& axes) {
  const Tensor largest = Reduce(ScalarFn::kMax, x, axes);
  return Where(Abs(largest) < std::numeric_limits<double>::infinity(),
               largest + LogSumExpBelowZero(x - largest, axes), largest);
}

Tensor ArgExtreme(ScalarFn fn, Tensor x, int axis, bool last) {
  Composer& c = x.composer();
  c.Require(Less(0, x.dim(axis)), Message::Of("cannot choose from the empty axis ", axis));
  Tensor is_extreme = IsEqual(x, Reduce(fn, x, {axis}));
  if (IsFloat(x.dtype())) is_extreme = is_extreme | IsNan(x);
  // Extents fit in 32 bits, which halves the vector work.
  const Tensor positions = Cast(IotaAlong(c, x.dims(), axis), DType::kI32);
  const Tensor candidates = Where(is_extreme, positions, last ? 0 : kMaxExtent);
  return Cast(Reduce(last ? ScalarFn::kMax : ScalarFn::kMin, candidates, {axis}), DType::kI64);
}

Tensor Softmax(Tensor x, const Axes& axes) {
  const Tensor weights = Exp(x - Reduce(ScalarFn::kMax, x, axes));
  return weights * (1 / Sum(weights, axes));
}

Tensor LogSoftmax(Tensor x, const Axes& axes) {
  const Tensor shifted = x - Reduce(ScalarFn::kMax, x, axes);
  return shifted - LogSumExpBelowZero(shifted, axes);
}

Standardized Standardize(Tensor x, const Axes& axes, double epsilon) {
  const Tensor mean = Mean(x, axes);
  const Tensor centred = x - mean;
  const Tensor inverse_deviation = InverseRootMeanSquare(centred, axes, epsilon);
  return {centred * inverse_deviation, mean, inverse_deviation};
}

Tensor InverseRootMeanSquare(Tensor x, const Axes& axes, double epsilon) {
  return 1 / Sqrt(Mean(x * x, axes) + epsilon);
}

Tensor Cumulative(ScalarFn fn, Tensor x) {
  const Tensor wide = WidenForRoutine(x);
  const Dims parameters = Concatenated({x.dims(), {fn == ScalarFn::kMul}});
  return Cast(CallRoutine(Routine::kCumulative, {wide}, parameters, {wide.value()->type})[0],
              x.dtype());
}

Tensor AroundAxis(Tensor x, const Dim& axis) {
  Composer& c = x.composer();
  const Dims flags = AxisFlags(c, {axis}, x.rank());
  Dims parts = {1, 1, 1};
  Dim passed;
  for (int a = 0; a < x.rank(); ++a) {
    const Dims belongs = {Not(Or(passed, flags[a])), flags[a], passed};
    for (int part = 0; part < 3; ++part)
      parts[part] = c.Abbreviate(parts[part] * Select(belongs[part], x.dim(a), 1));
    passed = c.Abbreviate(Or(passed, flags[a]));
  }
  return Reshape(x, parts);
}

}  // namespace limber::ops
