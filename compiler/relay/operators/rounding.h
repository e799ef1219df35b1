#ifndef LIMBER_COMPILER_RELAY_OPERATORS_ROUNDING_H_
#define LIMBER_COMPILER_RELAY_OPERATORS_ROUNDING_H_

#include "compiler/ops/activation.h"

namespace limber::relay {

inline ops::Tensor Truncate(ops::Tensor x) {
  return IsFloat(x.dtype()) ? Where(x < 0, Ceil(x), Floor(x)) : x;
}

// TVM's round, in which halves go away from zero.
inline ops::Tensor RoundAway(ops::Tensor x) {
  const ops::Tensor whole = Truncate(x);
  return IsFloat(x.dtype()) ? Where(Abs(x - whole) >= 0.5, whole + Sign(x), whole) : x;
}

}  // namespace limber::relay

#endif  // LIMBER_COMPILER_RELAY_OPERATORS_ROUNDING_H_
