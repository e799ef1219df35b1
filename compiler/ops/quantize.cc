#include "compiler/ops/quantize.h"

#include "compiler/ops/linear.h"
#include "compiler/ops/reduce.h"

namespace limber::ops {

Tensor Quantize(Tensor x, Tensor scale, Tensor zero, DType type) {
  const Tensor quotient = Widen(Cast(x, scale.dtype())) / Widen(scale);
  const Tensor steps = Round(Widen(Cast(quotient, scale.dtype())));
  return Cast(zero ? steps + Cast(zero, steps.dtype()) : steps, type);  // The cast saturates.
}

Tensor Dequantize(Tensor x, Tensor scale, Tensor zero) {
  if (zero) x = Cast(x, DType::kI32) - Cast(zero, DType::kI32);
  return Cast(x, scale.dtype()) * scale;
}

Quantized QuantizeDynamically(Tensor x, const std::vector<int>& axes) {
  const Tensor low = Minimum(Reduce(ScalarFn::kMin, x, axes), 0);
  const Tensor high = Maximum(Reduce(ScalarFn::kMax, x, axes), 0);
  const Tensor scale = Where(IsEqual(low, high), 1, (high - low) / 255);
  const Tensor zero = Cast(Round(-low / scale), DType::kU8);
  return {Quantize(x, scale, zero, DType::kU8), scale, zero};
}

Tensor DynamicMatMul(Tensor x, const std::vector<int>& axes, const Quantized& weights) {
  const Quantized rows = QuantizeDynamically(x, axes);
  return Dequantize(IntegerMatMul(rows.values, rows.zero, weights.values, weights.zero),
                    rows.scale * weights.scale, {});
}

}  // namespace limber::ops
