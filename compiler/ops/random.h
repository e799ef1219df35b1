// A random value is a hash of the run's key, the op, the iterations of the loops around it and its
// position. So random ops are as pure as any other, and no schedule or device changes their bits.

#ifndef LIMBER_COMPILER_OPS_RANDOM_H_
#define LIMBER_COMPILER_OPS_RANDOM_H_

#include <optional>

#include "compiler/ops/tensor.h"

namespace limber::ops {

// Draws for the composer's current source. Ops with a seed of their own draw alike if it is the
// same, and differ from session to session only if those are given different seeds.
class RandomSource {
 public:
  RandomSource(Composer& c, std::optional<uint64_t> own_seed);

  // Each call gives values that are independent of the others'. `type` is float32 or float64.
  // Strictly between 0 and 1.
  Tensor Uniform(DType type, const Dims& dims);
  // With mean 0 and variance 1.
  Tensor Normal(DType type, const Dims& dims);

 private:
  Tensor key_;
  int draws_ = 0;
};

}  // namespace limber::ops

#endif  // LIMBER_COMPILER_OPS_RANDOM_H_
