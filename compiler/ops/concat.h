#ifndef LIMBER_COMPILER_OPS_CONCAT_H_
#define LIMBER_COMPILER_OPS_CONCAT_H_

#include "compiler/ops/tensor.h"

namespace limber::ops {

// Concatenates as PyTorch and ONNX Runtime do: a piece that adds nothing along the axis need not
// agree with the others. One that is known to be empty may even have another rank, so `axis`, which
// may be negative, is checked here.
Tensor ConcatSkippingEmpty(const Tensors& pieces, int64_t axis);

}  // namespace limber::ops

#endif  // LIMBER_COMPILER_OPS_CONCAT_H_
