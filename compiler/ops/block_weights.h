// Products with weights that are quantised in blocks, and rows that are not quantised.

#ifndef LIMBER_COMPILER_OPS_BLOCK_WEIGHTS_H_
#define LIMBER_COMPILER_OPS_BLOCK_WEIGHTS_H_

#include "absl/functional/function_ref.h"
#include "compiler/ops/quantize.h"
#include "compiler/ops/tensor.h"

namespace limber::ops {

// A constant matrix [depth, columns] whose weights are (code - zero) * scale, with a scale and a
// zero point for each `block` weights of a column.
struct BlockWeights {
  struct Scaling {
    double scale, zero;
  };

  int64_t depth;
  int64_t columns;
  int64_t block;
  int bits;  // Of a code: at most 8.
  // Each block is asked for its scaling, and then for its codes.
  absl::FunctionRef<uint32_t(int64_t k, int64_t column)> code;
  absl::FunctionRef<Scaling(int64_t block_index, int64_t column)> scaling;
};

// float32 x[..., depth] @ weights, which stay narrow. Gives a null tensor if the matrix is empty,
// or if its blocks are no multiple of 16.
Tensor MatMulInBlocks(Tensor x, const BlockWeights& weights);

// The same for 8-bit constants, whose scale and zero point broadcast against them or are repeated
// along the depth. Gives a null tensor if they are anything else.
Tensor MatMulInBlocks(Tensor x, const Quantized& weights);

}  // namespace limber::ops

#endif  // LIMBER_COMPILER_OPS_BLOCK_WEIGHTS_H_
