#include "compiler/relay/operators/requantize.h"

#include "compiler/ops/shape.h"

namespace limber::relay {

using enum ScalarFn;
using ops::Apply;

absl::Status CheckQuantized(Op o, int count) {
  for (int i = 0; i < count; ++i) {
    if (const DType type = o.given_types[i]; !IsInteger(type) || SizeOf(type) > 4)
      return Invalid("expects integers of up to 32 bits as argument ", i, ", but it is ",
                     NameOf(type));
  }
  return absl::OkStatus();
}

Tensor SingleValue(Tensor x, absl::string_view what) {
  return Reshape(Conform(x, Dims(x.rank(), 1), what), {});
}

Tensor PerChannel(Tensor values, Tensor x, int axis) {
  if (values.size() == 1) return Reshape(values, {});
  return AlongAxis(Conform(values, {x.dim(axis)}, "its values for each channel"), axis, x.rank());
}

Scale ReadSingleScale(Op o, int step_index, int zero_index) {
  return {Cast(SingleValue(o[step_index], "its scale"), DType::kF32),
          Cast(SingleValue(o[zero_index], "its zero point"), DType::kI32)};
}

Tensor Centred(Tensor x, Tensor zero) {
  return zero ? Cast(x, DType::kI32) - Cast(zero, DType::kI32) : Cast(x, DType::kI32);
}

Tensor Saturate(Tensor x, DType type) {
  if (SizeOf(type) < 4)
    return Cast(Clip(x, Scalar::Lowest(type).ToInt(), Scalar::Highest(type).ToInt()), type);
  return Cast(IsSignedInteger(type) ? x : Maximum(x, 0), type);
}

Tensor MultiplyAndShift(Tensor x, Tensor multiplier, Tensor shift, Halves halves) {
  // The product has 62 bits, so a longer shift leaves nothing.
  constexpr int kLongestShift = 62;
  const Tensor bits = Clip(Cast(shift, DType::kI64), 1, kLongestShift);
  const Tensor product =
      Cast(x, DType::kI64) * Where(shift > kLongestShift, 0, Cast(multiplier, DType::kI64));
  Tensor half = Apply(kShiftLeft, {1, bits - 1});
  if (halves == Halves::kAway) half = Where(product < 0, half - 1, half);
  return Cast(Apply(kShiftRight, {product + half, bits}), DType::kI32);
}

Tensor MultiplyInFixedPoint(Tensor x, Tensor factor, Halves halves) {
  // A float64 is (2^52 + its low 52 bits) * 2^(the bits above them - 1075).
  constexpr int64_t kImplicitBit = int64_t{1} << 52;
  constexpr int kDroppedBits = 22;
  const Tensor bits = factor.With(x.composer().Map(kBitcast, {Abs(factor).value()}, DType::kI64));
  const Tensor significand = (bits & (kImplicitBit - 1)) + kImplicitBit;
  const Tensor multiplier =
      Apply(kShiftRight, {significand + (1 << (kDroppedBits - 1)), kDroppedBits});
  return MultiplyAndShift(x, Where(factor < 0, -multiplier, multiplier),
                          1075 - kDroppedBits - Apply(kShiftRight, {bits, 52}), halves);
}

Tensor Ratio(const Scale& from, const Scale& to) {
  return Cast(from.step, DType::kF64) / Cast(to.step, DType::kF64);
}

Tensor Requantize(Tensor x, const Scale& from, const Scale& to, Halves halves) {
  return MultiplyInFixedPoint(Centred(x, from.zero), Ratio(from, to), halves) + to.zero;
}

}  // namespace limber::relay
