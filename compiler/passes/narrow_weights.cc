// Stores the constant weights of matmuls in fewer bits, for models that are bound by fetching them.
//
// float16 weights are widened as they are loaded. int8 weights have a scale for each column, and
// each row of activations gets its own scale and zero point in uint8 as it arrives. The weights'
// scale also keeps their pairs small, which costs up to a bit and nearly doubles the speed on AVX2.

#include <cmath>

#include "compiler/fusion/fold.h"
#include "compiler/ops/quantize.h"
#include "compiler/ops/shape.h"
#include "compiler/passes/editing.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/weight_matrix.h"
#include "kernels/description.h"

namespace limber::passes {
namespace {

using ops::Tensor;

// Deeper sums of 8-bit products could overflow int32.
constexpr int64_t kMaxInt8Depth = INT32_MAX / INT8_MAX / UINT8_MAX;
constexpr float kLargestFloat16 = 65504;

// `elements` has one column after another.
Tensor MatrixOf(ops::Composer& c, DType type, const WeightMatrix& like, const Bytes& elements) {
  return Transposed(MakeConstant(c, {type, {like.columns(), like.depth()}, elements}));
}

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
  return x.With(c.MatMul(x.value(), MatrixOf(c, DType::kF16, weights, halves).value()));
}

// Fits each weight and the sum of each pair in int8. It is not finite if one of those is not.
float ScaleOf(const WeightMatrix& weights, int64_t column) {
  static_assert(INT8_MAX + 1 <= kernels::kMaxSmallPair, "rounding adds at most 1 to a pair");
  float largest = weights.Largest(column);
  for (int64_t k = 0; k + 1 < weights.depth(); k += 2)
    largest = std::max(largest, std::abs(weights.At(k, column) + weights.At(k + 1, column)));
  return std::max(largest, 1e-30F) / INT8_MAX;
}

Tensor Int8Product(Tensor x, const WeightMatrix& weights) {
  if (weights.depth() < WeightFormatOf(DType::kI8).depth_of_step || weights.depth() > kMaxInt8Depth)
    return {};
  char* scale_data = nullptr;
  char* next_level = nullptr;
  const Bytes scales = Bytes::Allocate(4 * weights.columns(), &scale_data);
  const Bytes levels = Bytes::Allocate(weights.columns() * weights.depth(), &next_level);
  for (int64_t column = 0; column < weights.columns(); ++column) {
    const float scale = ScaleOf(weights, column);
    if (!std::isfinite(scale)) return {};
    Scalar::FromDouble(DType::kF32, scale).Store(scale_data, column);
    for (int64_t k = 0; k < weights.depth(); ++k)
      *next_level++ = static_cast<char>(std::lrint(weights.At(k, column) / scale));
  }
  ops::Composer& c = x.composer();
  return DynamicMatMul(x, {x.rank() - 1},
                       {MatrixOf(c, DType::kI8, weights, levels),
                        MakeConstant(c, {DType::kF32, {weights.columns()}, scales}),
                        {}});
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
