// The parts of an exact 8-bit product. Its bytes are multiplied as they are, and their zero points
// are settled afterwards:
//
//   (x - a) @ (w - b) = x @ w - a * column_sums(w) - b * row_sums(x - a)

#ifndef LIMBER_COMPILER_OPS_BYTES_H_
#define LIMBER_COMPILER_OPS_BYTES_H_

#include "compiler/ops/tensor.h"

namespace limber::ops {

// Stands for values - zero. The zero point may be left out.
struct Biased {
  Tensor values, zero;
};

inline bool IsByte(Tensor x) { return x.dtype() == DType::kI8 || x.dtype() == DType::kU8; }

// values - zero, in int32.
Tensor Centred(const Biased& x);

// The same numbers as int8 or uint8, with an int32 zero point unless it is 0.
Biased Recode(const Biased& x, DType type);

// uint8 [..., k] times a constant int8 [k, n], in int32.
Tensor MultiplyBytes(Tensor rows, Tensor weights);

// The int32 sum of each column of such a constant.
Tensor ColumnSums(Tensor weights);

}  // namespace limber::ops

#endif  // LIMBER_COMPILER_OPS_BYTES_H_
