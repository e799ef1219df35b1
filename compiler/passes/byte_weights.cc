#include "compiler/passes/byte_weights.h"

#include <cmath>

#include "compiler/ops/shape.h"
#include "kernels/description.h"

namespace limber::passes {
namespace {

// Deeper sums of 8-bit products could overflow int32.
constexpr int64_t kMaxDepth = INT32_MAX / INT8_MAX / UINT8_MAX;

// Fits each weight and the sum of each pair in int8. It is not finite if one of those is not.
float ScaleOf(const WeightMatrix& weights, int64_t column) {
  static_assert(INT8_MAX + 1 <= kernels::kMaxSmallPair, "rounding adds at most 1 to a pair");
  float largest = weights.Largest(column);
  for (int64_t k = 0; k + 1 < weights.depth(); k += 2)
    largest = std::max(largest, std::abs(weights.At(k, column) + weights.At(k + 1, column)));
  return std::max(largest, 1e-30F) / INT8_MAX;
}

}  // namespace

double ByteWeights::At(int64_t k, int64_t column) const {
  return static_cast<double>(LoadUnaligned<float>(scale_data.data() + 4 * column)) *
         LoadUnaligned<int8_t>(level_data.data() + column * levels.dim(0).constant() + k);
}

std::optional<ByteWeights> ToBytes(ops::Composer& c, const WeightMatrix& weights) {
  if (weights.depth() < WeightFormatOf(DType::kI8).depth_of_step || weights.depth() > kMaxDepth)
    return std::nullopt;
  char* scale_data = nullptr;
  char* next_level = nullptr;
  const Bytes scales = Bytes::Allocate(4 * weights.columns(), &scale_data);
  const Bytes levels = Bytes::Allocate(weights.columns() * weights.depth(), &next_level);
  for (int64_t column = 0; column < weights.columns(); ++column) {
    const float scale = ScaleOf(weights, column);
    if (!std::isfinite(scale)) return std::nullopt;
    Scalar::FromDouble(DType::kF32, scale).Store(scale_data, column);
    for (int64_t k = 0; k < weights.depth(); ++k)
      *next_level++ = static_cast<char>(std::lrint(weights.At(k, column) / scale));
  }
  return ByteWeights{
      Transposed(MakeConstant(c, {DType::kI8, {weights.columns(), weights.depth()}, levels})),
      MakeConstant(c, {DType::kF32, {weights.columns()}, scales}), levels, scales};
}

}  // namespace limber::passes
