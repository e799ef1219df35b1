// Stores the constant weights of matmuls in fewer bits, for models that are bound by fetching them.
//
// float16 weights are widened as they are loaded. int8 weights have a scale for each column, and
// each row of activations gets its own scale and zero point in uint8 as it arrives.

#include <cmath>

#include "compiler/fusion/fold.h"
#include "compiler/ops/quantize.h"
#include "compiler/ops/shape.h"
#include "compiler/passes/byte_weights.h"
#include "compiler/passes/editing.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/weight_matrix.h"
#include "kernels/description.h"

namespace limber::passes {
namespace {

using ops::Tensor;

constexpr float kLargestFloat16 = 65504;

// These give a null tensor if the weights do not allow it.

Tensor Float16Product(Tensor x, const WeightMatrix& weights) {
  char* data = nullptr;
  const Bytes halves = Bytes::Allocate(2 * weights.columns() * weights.depth(), &data);
  for (int64_t column = 0; column < weights.columns(); ++column) {
    if (!(weights.Largest(column) <= kLargestFloat16)) return {};
    for (int64_t k = 0; k < weights.depth(); ++k)
      Scalar::FromDouble(DType::kF16, weights.At(k, column))
          .Store(data, column * weights.depth() + k);
  }
  ops::Composer& c = x.composer();
  const Tensor columns =
      MakeConstant(c, {DType::kF16, {weights.columns(), weights.depth()}, halves});
  return x.With(c.MatMul(x.value(), Transposed(columns).value()));
}

Tensor Int8Product(Tensor x, const WeightMatrix& weights) {
  const std::optional<ByteWeights> bytes = ToBytes(x.composer(), weights);
  return bytes ? DynamicMatMul(x, {x.rank() - 1}, {bytes->levels, bytes->scales, {}}) : Tensor();
}

}  // namespace

void NarrowWeights(ir::Module& module, const Options& options) {
  if (!WeightFormatOf(options.weights).is_narrow()) return;
  const auto narrow_product = options.weights == DType::kF16 ? Float16Product : Int8Product;
  const ir::Block* startup = module.startup ? module.functions[*module.startup].body : nullptr;
  ReplaceEach<ir::MatMulOp>(module, [&](ops::Composer& c, ir::MatMulOp matmul) {
    const std::optional<WeightMatrix> weights = WeightMatrix::Of(matmul.rhs());
    const bool is_eligible =
        weights && c.scope()->block != startup &&
        weights->depth() * weights->columns() >= options.target.least_narrow_elements;
    return is_eligible ? narrow_product({c, matmul.lhs()}, *weights) : Tensor();
  });
}

}  // namespace limber::passes
