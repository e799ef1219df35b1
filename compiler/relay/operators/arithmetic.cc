// Elementwise operators and reductions.

#include <algorithm>
#include <limits>
#include <numbers>

#include "compiler/ops/activation.h"
#include "compiler/ops/axes.h"
#include "compiler/ops/shape.h"
#include "compiler/relay/operators.h"
#include "compiler/relay/operators/rounding.h"

namespace limber::relay {
namespace {

using enum ScalarFn;
using ops::Apply;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

template <ScalarFn kFn>
Result Unary(Op o) {
  const bool is_already_whole = IsInteger(o[0].dtype()) && (kFn == kFloor || kFn == kCeil);
  return is_already_whole ? o[0] : Apply(kFn, {o[0]});
}

template <ScalarFn kFn>
Result Binary(Op o) {
  return Apply(kFn, {o[0], o[1]});
}

// TVM computes with booleans as integers of one bit.
template <ScalarFn kFn, ScalarFn kOnBooleans>
Result Arithmetic(Op o) {
  return Apply(o[0].dtype() == DType::kBool ? kOnBooleans : kFn, {o[0], o[1]});
}

template <ScalarFn kFn>
Result Division(Op o) {
  return CheckedDivision(kFn, o[0], o[1]);
}

Result FloorDivide(Op o) {
  return IsFloat(o[0].dtype()) ? Floor(o[0] / o[1]) : CheckedDivision(kFloorDiv, o[0], o[1]);
}
Result FloorModulo(Op o) {
  return IsFloat(o[0].dtype()) ? o[0] - Floor(o[0] / o[1]) * o[1]
                               : CheckedDivision(kFloorMod, o[0], o[1]);
}

Result CastTo(Op o) {
  ASSIGN_OR_RETURN(const DType type, o.ElementType("dtype", o[0].dtype()));
  return Cast(o[0], type);
}

Result Reinterpret(Op o) {
  const DType from = o.given_types[0];
  ASSIGN_OR_RETURN(const DType type, o.ElementType("dtype", from));
  if (type == from) return o[0];
  if (!ResultType(kBitcast, {from}, type))
    return Invalid("cannot read ", NameOf(from), " as ", NameOf(type));
  return o[0].With(o.c.Map(kBitcast, {Cast(o[0], from).value()}, type));
}

// Annotations guide TVM's own compiler, and pass their argument on.
Result Annotation(Op o) {
  o.Ignore({"compiler", "constrain_body", "constrain_result", "device_type", "dst_dev_type",
            "dst_virtual_device", "is_fixed", "src_dev_type", "src_virtual_device",
            "virtual_device"});
  return Count(o.arguments) == 1 ? o[0] : TupleOf(o.arguments);
}

absl::StatusOr<Axes> ReducedAxes(Op o) {
  Axes all = ops::AxisRange(0, o[0].rank());
  const bool excludes = o.Flag("exclude");
  ASSIGN_OR_RETURN(Axes axes, ops::NormalizeAxes(o.Ints("axis"), o[0].rank()));
  if (axes.empty()) return all;
  std::ranges::sort(axes);
  if (!excludes) return axes;
  Axes others;
  std::ranges::set_difference(all, axes, std::back_inserter(others));
  return others;
}

template <Tensor (*kReduce)(Op, const Axes&)>
Result Reduction(Op o) {
  ASSIGN_OR_RETURN(const Axes axes, ReducedAxes(o));
  const Tensor result = kReduce(o, axes);
  return o.Flag("keepdims") ? result : DropAxes(result, axes);
}

template <ScalarFn kFn>
Tensor Fold(Op o, const Axes& axes) {
  return Reduce(kFn, o[0], axes);
}

Tensor Average(Op o, const Axes& axes) { return Mean(o[0], axes); }

Tensor Variance(Op o, const Axes& axes) {
  Dim count = 1;
  for (const int axis : axes) count = count * o[0].dim(axis);
  const Tensor centred = o[0] - BroadcastTo(o[1], o[0].dims());
  return Sum(centred * centred, axes) / (count - o.Flag("unbiased"));
}

// Over several axes, the index is into all of them together.
template <ScalarFn kFn>
Tensor ArgExtreme(Op o, const Axes& axes) {
  Tensor x = o[0];
  Dims kept = x.dims();
  for (int i = 0; i < Count(axes); ++i) {
    x = MoveAxis(x, axes[i] - i, x.rank() - 1);
    kept[axes[i]] = 1;
  }
  const int rows = x.rank() - Count(axes);
  x = Reshape(x, ops::Concatenated({x.dims(0, rows), {Product(x.dims(rows, x.rank()))}}));
  return Reshape(Cast(ops::ArgExtreme(kFn, x, rows, o.Flag("select_last_index")), DType::kI32),
                 kept);
}

// Sums over the axes that broadcasting from `dims` would have made or stretched.
Result CollapseTo(Tensor x, const Dims& dims) {
  const int extra = x.rank() - Count(dims);
  if (extra < 0) return Invalid("cannot sum rank ", x.rank(), " to rank ", dims.size());
  Axes axes = ops::AxisRange(0, extra);
  for (int axis = extra; axis < x.rank(); ++axis) {
    if (dims[axis - extra] == 1) axes.push_back(axis);
  }
  return Conform(DropAxes(Sum(x, axes), ops::AxisRange(0, extra)), dims, "its sums");
}

template <ScalarFn kFn>
Result Cumulative(Op o) {
  ASSIGN_OR_RETURN(const DType type, o.ElementType("dtype", o[0].dtype()));
  const Tensor input = Cast(o.Has("axis") ? o[0] : Reshape(o[0], {o[0].size()}), type);
  ASSIGN_OR_RETURN(const int axis, o.Axis(0, input.rank()));
  const Tensor x = AroundAxis(input, axis);
  return Reshape(
      ops::Cumulative(kFn,
                      o.Flag("exclusive") ? Pad(x, {0, 1, 0}, {0, -1, 0}, kFn == kMul ? 1 : 0) : x),
      input.dims());
}

constexpr OperatorRow kRows[] = {
    {"abs", Unary<kAbs>, 1},
    {"acos", Unary<kAcos>, 1},
    {"acosh", Unary<kAcosh>, 1},
    {"add", Arithmetic<kAdd, kXor>, 2},
    {"all", Reduction<Fold<kMin>>, 1},
    {"annotation.checkpoint", Annotation, 1, kManyArguments},
    {"annotation.compiler_begin", Annotation, 1, kManyArguments},
    {"annotation.compiler_end", Annotation, 1, kManyArguments},
    {"annotation.stop_fusion", Annotation, 1, kManyArguments},
    {"any", Reduction<Fold<kMax>>, 1},
    {"argmax", Reduction<ArgExtreme<kMax>>, 1},
    {"argmin", Reduction<ArgExtreme<kMin>>, 1},
    {"asin", Unary<kAsin>, 1},
    {"asinh", Unary<kAsinh>, 1},
    {"atan", Unary<kAtan>, 1},
    {"atanh", Unary<kAtanh>, 1},
    {"bitwise_and", Binary<kAnd>, 2},
    {"bitwise_not", Unary<kNot>, 1},
    {"bitwise_or", Binary<kOr>, 2},
    {"bitwise_xor", Binary<kXor>, 2},
    {"cast", CastTo, 1},
    {"cast_like", [](Op o) -> Result { return Cast(o[0], o.given_types[1]); }, 2},
    {"ceil", Unary<kCeil>, 1},
    {"clip",
     [](Op o) -> Result {
       return Clip(o[0], o.Float("a_min", -kInfinity), o.Float("a_max", kInfinity));
     },
     1},
    {"collapse_sum_like", [](Op o) { return CollapseTo(o[0], o[1].dims()); }, 2},
    {"copy", [](Op o) -> Result { return o[0]; }, 1},
    {"cos", Unary<kCos>, 1},
    {"cosh", Unary<kCosh>, 1},
    {"cumprod", Cumulative<kMul>, 1},
    {"cumsum", Cumulative<kAdd>, 1},
    {"device_copy", Annotation, 1, kManyArguments},
    {"divide", Division<kDiv>, 2},
    {"equal", Binary<kEqual>, 2},
    {"erf", Unary<kErf>, 1},
    {"exp", Unary<kExp>, 1},
    {"fast_erf", Unary<kErf>, 1},
    {"fast_exp", Unary<kExp>, 1},
    {"fast_tanh", Unary<kTanh>, 1},
    {"floor", Unary<kFloor>, 1},
    {"floor_divide", FloorDivide, 2},
    {"floor_mod", FloorModulo, 2},
    {"greater", [](Op o) -> Result { return o[0] > o[1]; }, 2},
    {"greater_equal", [](Op o) -> Result { return o[0] >= o[1]; }, 2},
    {"isfinite", [](Op o) -> Result { return Abs(o[0]) < kInfinity; }, 1},
    {"isinf", [](Op o) -> Result { return IsEqual(Abs(o[0]), kInfinity); }, 1},
    {"isnan", [](Op o) -> Result { return IsNan(o[0]); }, 1},
    {"left_shift", Binary<kShiftLeft>, 2},
    {"less", Binary<kLess>, 2},
    {"less_equal", Binary<kLessEqual>, 2},
    {"log", Unary<kLog>, 1},
    {"log10", [](Op o) -> Result { return Log(o[0]) * std::numbers::log10e; }, 1},
    {"log2", [](Op o) -> Result { return Log(o[0]) * std::numbers::log2e; }, 1},
    {"logical_and", Binary<kAnd>, 2},
    {"logical_not", Unary<kNot>, 1},
    {"logical_or", Binary<kOr>, 2},
    {"logical_xor", Binary<kXor>, 2},
    {"max", Reduction<Fold<kMax>>, 1},
    {"maximum", Binary<kMax>, 2},
    {"mean", Reduction<Average>, 1},
    {"min", Reduction<Fold<kMin>>, 1},
    {"minimum", Binary<kMin>, 2},
    {"mod", Division<kRem>, 2},
    {"multiply", Arithmetic<kMul, kAnd>, 2},
    {"negative", Unary<kNeg>, 1},
    {"not_equal", [](Op o) -> Result { return ~IsEqual(o[0], o[1]); }, 2},
    {"on_device", Annotation, 1, kManyArguments},
    {"power", [](Op o) -> Result { return Power(o[0], o[1]); }, 2},
    {"prod", Reduction<Fold<kMul>>, 1},
    {"reinterpret", Reinterpret, 1},
    {"right_shift", Binary<kShiftRight>, 2},
    {"round", [](Op o) -> Result { return RoundAway(o[0]); }, 1},
    {"rsqrt", [](Op o) -> Result { return 1 / Sqrt(o[0]); }, 1},
    {"sigmoid", Unary<kSigmoid>, 1},
    {"sign", [](Op o) -> Result { return Sign(o[0]); }, 1},
    {"sin", Unary<kSin>, 1},
    {"sinh", Unary<kSinh>, 1},
    {"sqrt", Unary<kSqrt>, 1},
    {"subtract", Arithmetic<kSub, kXor>, 2},
    {"sum", Reduction<Fold<kAdd>>, 1},
    {"tan", Unary<kTan>, 1},
    {"tanh", Unary<kTanh>, 1},
    {"trunc", [](Op o) -> Result { return Truncate(o[0]); }, 1},
    {"trunc_divide", [](Op o) -> Result { return Truncate(CheckedDivision(kDiv, o[0], o[1])); }, 2},
    {"trunc_mod", Division<kRem>, 2},
    {"variance", Reduction<Variance>, 2},
    {"where", [](Op o) -> Result { return Where(Cast(o[0], DType::kBool), o[1], o[2]); }, 3},
};

}  // namespace

absl::Span<const OperatorRow> ArithmeticOperators() { return kRows; }

}  // namespace limber::relay
