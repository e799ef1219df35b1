#ifndef LIMBER_COMPILER_OPS_LINEAR_H_
#define LIMBER_COMPILER_OPS_LINEAR_H_

#include <string>

#include "compiler/ops/tensor.h"

namespace limber::ops {

// NumPy's matmul: vectors are promoted and batches broadcast.
Tensor MatMul(Tensor a, Tensor b);

// The exact int32 product of 8-bit matrices less their zero points, which may be left out. Those
// of `a` broadcast against its rows, and those of `b` against its columns.
Tensor IntegerMatMul(Tensor a, Tensor a_zero, Tensor b, Tensor b_zero);

// The bias must broadcast to `x`, or be left out.
inline Tensor PlusBias(Tensor x, Tensor bias) { return bias ? x + BroadcastTo(bias, x.dims()) : x; }

// x @ transpose(weights) + bias, which may be left out.
Tensor Dense(Tensor x, Tensor weights, Tensor bias);

Tensor Einsum(const std::string& equation, const Tensors& operands);

}  // namespace limber::ops

#endif  // LIMBER_COMPILER_OPS_LINEAR_H_
