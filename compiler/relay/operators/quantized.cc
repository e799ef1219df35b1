// The qnn. operators that have no window. They round as TVM's do, step for step.

#include "compiler/ops/activation.h"
#include "compiler/ops/linear.h"
#include "compiler/ops/quantize.h"
#include "compiler/ops/shape.h"
#include "compiler/relay/operators.h"
#include "compiler/relay/operators/requantize.h"
#include "compiler/relay/operators/rounding.h"

namespace limber::relay {
namespace {

using enum ScalarFn;
using ops::Apply;

// The scale at `index` and the zero point after it. Either may be a vector along an axis of `x`.
absl::StatusOr<Scale> ReadScale(Op o, int index, Tensor x, const std::string& axis_name) {
  if (o[index].size() == 1 && o[index + 1].size() == 1) {
    o.Ignore({axis_name.c_str()});
    return ReadSingleScale(o, index);
  }
  ASSIGN_OR_RETURN(const int axis, o.Axis(-1, x.rank(), axis_name));
  return Scale{PerChannel(Cast(o[index], DType::kF32), x, axis),
               PerChannel(Cast(o[index + 1], DType::kI32), x, axis)};
}

absl::StatusOr<DType> ReadIntegerType(Op o, DType fallback) {
  ASSIGN_OR_RETURN(const DType type, o.ElementType("out_dtype", fallback));
  if (!IsInteger(type)) return Invalid("expects integers as out_dtype, but has ", NameOf(type));
  return type;
}

// Unlike ONNX, TVM rounds halves away from zero.
Tensor QuantizeAway(Tensor x, const Scale& to, DType type) {
  return Cast(RoundAway(x / Cast(to.step, x.dtype())) + Cast(to.zero, x.dtype()), type);
}

Result QuantizeFloats(Op o) {
  ASSIGN_OR_RETURN(const Tensor x, o.FloatsOfRank(0, 0));
  ASSIGN_OR_RETURN(const Scale to, ReadScale(o, 1, x, "axis"));
  ASSIGN_OR_RETURN(const DType type, ReadIntegerType(o, DType::kI8));
  return QuantizeAway(x, to, type);
}

Result DequantizeIntegers(Op o) {
  RETURN_IF_ERROR(CheckQuantized(o, 1));
  ASSIGN_OR_RETURN(const Scale from, ReadScale(o, 1, o[0], "axis"));
  ASSIGN_OR_RETURN(const DType type, o.ElementType("out_dtype", DType::kF32));
  return Cast(Dequantize(o[0], from.step, from.zero), type);
}

Result RequantizeAsAsked(Op o) {
  RETURN_IF_ERROR(CheckQuantized(o, 1));
  ASSIGN_OR_RETURN(const Scale from, ReadScale(o, 1, o[0], "axis"));
  ASSIGN_OR_RETURN(const DType type, ReadIntegerType(o, DType::kI8));
  const Scale to = ReadSingleScale(o, 3);
  const auto halves = o.Choice<Halves>(
      "rounding", {{"None", Halves::kUp}, {"UPWARD", Halves::kUp}, {"TONEAREST", Halves::kAway}});
  const auto real = o.Choice<DType>("compute_dtype", {{"None", DType::kI64},
                                                      {"int64", DType::kI64},
                                                      {"float32", DType::kF32},
                                                      {"float64", DType::kF64}});
  if (!IsFloat(real)) return Saturate(Requantize(o[0], from, to, halves), type);
  const Tensor y = (Cast(o[0], real) - Cast(from.zero, real)) * Cast(Ratio(from, to), real) +
                   Cast(to.zero, real);
  return Cast(halves == Halves::kUp ? Floor(y + 0.5) : Sign(y) * Floor(Abs(y) + 0.5), type);
}

// The multiplier stands for a fraction of 2^31.
Result FixedPointMultiply(Op o) {
  RETURN_IF_ERROR(CheckQuantized(o, 1));
  const auto constant = [&](const char* name) {
    return Constant(o.c, Scalar::FromInt(DType::kI32, o.Int(name, 0)));
  };
  return Cast(MultiplyAndShift(o[0], constant("multiplier"), 31 - constant("shift")), o[0].dtype());
}

Result FixedPointMultiplyPerAxis(Op o) {
  RETURN_IF_ERROR(CheckQuantized(o, 4));
  ASSIGN_OR_RETURN(const int axis, o.Axis(0, o[0].rank(), "axes"));
  const auto along = [&](int index) { return Cast(PerChannel(o[index], o[0], axis), DType::kI32); };
  o.Ignore({"is_rshift_required"});  // Where it is not, the shifts are 0.
  const Tensor shift = 31 + along(3) - along(2) * o.Flag("is_lshift_required");
  return Cast(MultiplyAndShift(o[0], along(1), shift), o[0].dtype());
}

// The zero points follow the operands. The scales after them only describe the result.
template <bool kIsDense>
Result QuantizedProduct(Op o) {
  RETURN_IF_ERROR(CheckQuantized(o, 2));
  ASSIGN_OR_RETURN(Tensor a, o.OfRank(0, kIsDense ? 1 : 2));
  ASSIGN_OR_RETURN(Tensor b, o.OfRank(1, 2));
  ASSIGN_OR_RETURN(const DType type, ReadIntegerType(o, DType::kI32));
  if (!kIsDense && o.Flag("transpose_a")) a = Transposed(a);
  if (kIsDense || o.Flag("transpose_b", true)) b = Transposed(b);
  if (kIsDense) o.Confirm("units", {b.dim(-1)});
  const Tensor zeros = PerChannel(o[3], b, b.rank() - 1);
  return Cast(IntegerMatMul(a, SingleValue(o[2], "its input's zero point"), b,
                            zeros.rank() == 0 ? zeros : Reshape(zeros, {zeros.size()})),
              type);
}

template <ScalarFn kFn>
Result QuantizedBinary(Op o) {
  RETURN_IF_ERROR(CheckQuantized(o, 2));
  ASSIGN_OR_RETURN(const Scale left, ReadScale(o, 2, o[0], "lhs_axis"));
  ASSIGN_OR_RETURN(const Scale right, ReadScale(o, 4, o[1], "rhs_axis"));
  const Scale to = ReadSingleScale(o, 6);
  if (kFn == kMul) {
    const Tensor product = Centred(o[0], left.zero) * Centred(o[1], right.zero);
    return Saturate(Requantize(product, {left.step * right.step, {}}, to), o[0].dtype());
  }
  return Saturate(Apply(kFn, {Requantize(o[0], left, to), Requantize(o[1], right, to) - to.zero}),
                  o[0].dtype());
}

// Three tuples, of the pieces, their scales and their zero points, and then the result's.
Result QuantizedConcatenate(Op o) {
  const int count = (Count(o.arguments) - 2) / 3;
  if (3 * count + 2 != Count(o.arguments))
    return Invalid("expects a scale and a zero point for each piece, and for the result");
  RETURN_IF_ERROR(CheckQuantized(o, count));
  ASSIGN_OR_RETURN(const int axis, o.Axis(0, o[0].rank()));
  const Scale to = ReadSingleScale(o, 3 * count);
  Tensors pieces;
  for (int i = 0; i < count; ++i) {
    const Scale from = ReadSingleScale(o, count + i, 2 * count + i);
    pieces.push_back(Saturate(Requantize(o[i], from, to), o[i].dtype()));
  }
  return Concat(pieces, axis);
}

template <ScalarFn kFn>
Tensor Function(Tensor x) {
  return Apply(kFn, {x});
}
Tensor HardSwish(Tensor x) { return x * Clip(x + 3, 0, 6) / 6; }
Tensor InverseRoot(Tensor x) { return 1 / Sqrt(x); }

template <Tensor (*kFn)(Tensor)>
Result ThroughFloats(Op o) {
  RETURN_IF_ERROR(CheckQuantized(o, 1));
  const Scale from = ReadSingleScale(o, 1);
  return QuantizeAway(kFn(Dequantize(o[0], from.step, from.zero)), ReadSingleScale(o, 3),
                      o[0].dtype());
}

// In older files the result has the input's scale, and none of its own.
Result QuantizedLeakyRelu(Op o) {
  RETURN_IF_ERROR(CheckQuantized(o, 1));
  if (Count(o.arguments) == 4) return Invalid("expects a zero point after the result's scale");
  const Scale from = ReadSingleScale(o, 1);
  const Scale to = o[3] ? ReadSingleScale(o, 3) : from;
  const Tensor slope = Full(o.c, DType::kF64, {}, o.Float("alpha", 0.25));
  const Tensor y = Requantize(o[0], from, to);
  return Saturate(
      Where(Cast(o[0], DType::kI32) < from.zero,
            MultiplyInFixedPoint(y, slope) + MultiplyInFixedPoint(to.zero, 1 - slope), y),
      o[0].dtype());
}

// TVM's approximation in integers: exp(x) is 2^(1.4375 x), which is taken as linear between the
// powers of two. The shares come out in 128ths.
Result QuantizedSoftmax(Op o) {
  RETURN_IF_ERROR(CheckQuantized(o, 1));
  ASSIGN_OR_RETURN(const int axis, o.Axis(-1, o[0].rank()));
  const auto halved = [](Tensor x, int times) { return Apply(kShiftRight, {x, times}); };
  const Tensor one = Cast(RoundAway(1 / ReadSingleScale(o, 1).step), DType::kI32);
  const Tensor given = Cast(o[0], DType::kI32);
  const Tensor x = given - Reduce(kMax, given, {axis});
  const Tensor exponent = x + halved(x, 1) - halved(x, 4);
  const Tensor halvings = Clip(CheckedDivision(kDiv, exponent, -one), 0, 20);
  const Tensor weights = Apply(kShiftLeft, {halved(exponent + halvings * one, 1) + one,
                                            Reduce(kMax, halvings, {axis}) - halvings});
  const Tensor shares = halved((1 << 30) / Sum(weights, {axis}) * weights, 23);
  return Saturate(
      Requantize(shares, {Full(o.c, DType::kF32, {}, 1.0 / 128), {}}, ReadSingleScale(o, 3)),
      o[0].dtype());
}

constexpr OperatorRow kRows[] = {
    {"fixed_point_multiply", FixedPointMultiply, 1},
    {"fixed_point_multiply_per_axis", FixedPointMultiplyPerAxis, 4},
    {"qnn.abs", ThroughFloats<Function<kAbs>>, 5},
    {"qnn.add", QuantizedBinary<kAdd>, 8},
    {"qnn.batch_matmul", QuantizedProduct<false>, 6},
    {"qnn.concatenate", QuantizedConcatenate, 5, kManyArguments},
    {"qnn.dense", QuantizedProduct<true>, 6},
    {"qnn.dequantize", DequantizeIntegers, 3},
    {"qnn.erf", ThroughFloats<Function<kErf>>, 5},
    {"qnn.exp", ThroughFloats<Function<kExp>>, 5},
    {"qnn.hardswish", ThroughFloats<HardSwish>, 5},
    {"qnn.leaky_relu", QuantizedLeakyRelu, 3, 5},
    {"qnn.log", ThroughFloats<Function<kLog>>, 5},
    {"qnn.mul", QuantizedBinary<kMul>, 8},
    {"qnn.quantize", QuantizeFloats, 3},
    {"qnn.requantize", RequantizeAsAsked, 5},
    {"qnn.rsqrt", ThroughFloats<InverseRoot>, 5},
    {"qnn.sigmoid", ThroughFloats<Function<kSigmoid>>, 5},
    {"qnn.softmax", QuantizedSoftmax, 5},
    {"qnn.sqrt", ThroughFloats<Function<kSqrt>>, 5},
    {"qnn.subtract", QuantizedBinary<kSub>, 8},
    {"qnn.tanh", ThroughFloats<Function<kTanh>>, 5},
};

}  // namespace

absl::Span<const OperatorRow> QuantizedOperators() { return kRows; }

}  // namespace limber::relay
