#ifndef LIMBER_COMPILER_OPS_ACTIVATION_H_
#define LIMBER_COMPILER_OPS_ACTIVATION_H_

#include <cmath>
#include <numbers>

#include "compiler/ops/tensor.h"

namespace limber::ops {

inline Tensor Relu(Tensor x) { return Maximum(x, 0); }
inline Tensor LeakyRelu(Tensor x, const Argument& slope) {
  return Where(x < 0, Apply(ScalarFn::kMul, {x, slope}), x);
}
inline Tensor HardSigmoid(Tensor x, double alpha, double beta) {
  return Clip(alpha * x + beta, 0, 1);
}
inline Tensor Softsign(Tensor x) { return x / (1 + Abs(x)); }
inline Tensor Sign(Tensor x) { return Where(x > 0, 1, Where(x < 0, -1, x)); }

// log(1 + x), corrected for the rounding of the sum.
inline Tensor Log1p(Tensor x) {
  const Tensor sum = 1 + x;
  return Log(sum) + (x - (sum - 1)) / sum;
}
inline Tensor Softplus(Tensor x) { return Relu(x) + Log1p(Exp(-Abs(x))); }

// exp(x) - 1. Near 0, where the difference would lose its digits, it is the Taylor series.
inline Tensor Expm1(Tensor x) {
  const int terms = x.dtype() == DType::kF64 ? 15 : 8;
  double coefficient = 1 / std::tgamma(terms + 1);
  Tensor series = x * coefficient;
  for (int n = terms; n > 2; --n) series = x * (series + (coefficient *= n));
  return Where(Abs(x) < 0.5, x + x * series, Exp(x) - 1);
}
inline Tensor Elu(Tensor x, double alpha) { return Where(x < 0, alpha * Expm1(x), x); }

inline Tensor Gelu(Tensor x) {
  return 0.5 * x * (1 + Apply(ScalarFn::kErf, {x * (1 / std::numbers::sqrt2)}));
}
inline Tensor GeluByTanh(Tensor x) {
  constexpr double kSqrtTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return 0.5 * x * (1 + Tanh(kSqrtTwoOverPi * (x + 0.044715 * x * x * x)));
}

}  // namespace limber::ops

#endif  // LIMBER_COMPILER_OPS_ACTIVATION_H_
