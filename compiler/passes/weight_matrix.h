#ifndef LIMBER_COMPILER_PASSES_WEIGHT_MATRIX_H_
#define LIMBER_COMPILER_PASSES_WEIGHT_MATRIX_H_

#include <cmath>
#include <optional>

#include "compiler/fusion/position.h"
#include "support/bytes.h"

namespace limber::passes {

// The constant float32 weights of a matmul, read where they lie. Folding ops over a large model's
// weights would take minutes.
class WeightMatrix {
 public:
  // Nothing if the value is no such matrix.
  static std::optional<WeightMatrix> Of(ir::Value* value) {
    if (!fusion::IsWeightMatrix(value) || value->dtype() != DType::kF32) return std::nullopt;
    return WeightMatrix(*fusion::StridedOf(value), value->dims());
  }

  int64_t depth() const { return depth_; }
  int64_t columns() const { return columns_; }

  float At(int64_t k, int64_t column) const {
    return LoadUnaligned<float>(data_ + 4 * (k * depth_stride_ + column * column_stride_));
  }

  // The largest magnitude in a column from step `first` on, or NaN if any is not finite.
  float Largest(int64_t column, int64_t first = 0) const {
    float largest = 0;
    for (int64_t k = first; k < depth_; ++k) {
      if (!std::isfinite(At(k, column))) return NAN;
      largest = std::max(largest, std::abs(At(k, column)));
    }
    return largest;
  }

 private:
  WeightMatrix(const fusion::Strided& weights, const Dims& dims)
      : data_(weights.base->MadeBy<ir::ConstantOp>().data().data() + 4 * weights.offset.constant()),
        depth_stride_(weights.strides[0].constant()),
        column_stride_(weights.strides[1].constant()),
        depth_(dims[0].constant()),
        columns_(dims[1].constant()) {}

  const char* data_;
  int64_t depth_stride_;
  int64_t column_stride_;
  int64_t depth_;
  int64_t columns_;
};

}  // namespace limber::passes

#endif  // LIMBER_COMPILER_PASSES_WEIGHT_MATRIX_H_
