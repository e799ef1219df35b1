#ifndef LIMBER_COMPILER_PASSES_BYTE_WEIGHTS_H_
#define LIMBER_COMPILER_PASSES_BYTE_WEIGHTS_H_

#include <optional>

#include "compiler/ops/tensor.h"
#include "compiler/passes/weight_matrix.h"

namespace limber::passes {

// Weights as int8 levels, times a float32 scale for each column. The scale also keeps their pairs
// small, which costs up to a bit and nearly doubles the speed on AVX2.
struct ByteWeights {
  // What has become of a weight.
  double At(int64_t k, int64_t column) const;

  ops::Tensor levels;  // [depth, columns]
  ops::Tensor scales;
  Bytes level_data;  // One column after another.
  Bytes scale_data;
};

// Nothing if a weight is not finite, or if the depth does not suit 8-bit products.
std::optional<ByteWeights> ToBytes(ops::Composer& c, const WeightMatrix& weights);

}  // namespace limber::passes

#endif  // LIMBER_COMPILER_PASSES_BYTE_WEIGHTS_H_
