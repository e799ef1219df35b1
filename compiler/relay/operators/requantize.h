// The fixed-point arithmetic that the qnn. operators share: real = (quantised - zero) * step.

#ifndef LIMBER_COMPILER_RELAY_OPERATORS_REQUANTIZE_H_
#define LIMBER_COMPILER_RELAY_OPERATORS_REQUANTIZE_H_

#include "compiler/relay/operation.h"

namespace limber::relay {

struct Scale {
  Tensor step;  // float32
  Tensor zero;  // int32. It may be left out of the scale that Requantize starts from.
};

// Checks that the first `count` arguments are integers of up to 32 bits.
absl::Status CheckQuantized(Op o, int count);

// A tensor of one element, as a scalar.
Tensor SingleValue(Tensor x, absl::string_view what);
// One value as a scalar, or else a vector laid along an axis of `x`.
Tensor PerChannel(Tensor values, Tensor x, int axis);
// The arguments that hold the scale and the zero point of a whole tensor.
Scale ReadSingleScale(Op o, int step_index, int zero_index);
inline Scale ReadSingleScale(Op o, int index) { return ReadSingleScale(o, index, index + 1); }

// x - zero in int32.
Tensor Centred(Tensor x, Tensor zero);
Tensor Saturate(Tensor x, DType type);

enum class Halves : uint8_t { kUp, kAway };

// x * multiplier / 2^shift, rounded, in int32.
Tensor MultiplyAndShift(Tensor x, Tensor multiplier, Tensor shift, Halves halves = Halves::kUp);
// x times a float64 factor that is first rounded to 31 bits.
Tensor MultiplyInFixedPoint(Tensor x, Tensor factor, Halves halves = Halves::kUp);

// The float64 factor from one scale to another.
Tensor Ratio(const Scale& from, const Scale& to);
// The same real numbers on another scale, in int32.
Tensor Requantize(Tensor x, const Scale& from, const Scale& to, Halves halves = Halves::kUp);

}  // namespace limber::relay

#endif  // LIMBER_COMPILER_RELAY_OPERATORS_REQUANTIZE_H_
