// The ways to store the constant right-hand side of a matmul. Types, packing, bounds, the verifiers
// and the flags all follow from this table. Beside its row, a new format needs its arithmetic in
// kernels/cpu/llvm/arithmetic.cc and, to be made from float32, its rounding in narrow_weights.cc.

#ifndef LIMBER_IR_CORE_WEIGHT_FORMATS_H_
#define LIMBER_IR_CORE_WEIGHT_FORMATS_H_

#include "ir/core/dtype.h"

namespace limber {

struct WeightFormat {
  const char* flag;  // As `vmcompile --weights` spells it.
  DType weights;     // No two formats have the same.
  DType rows;        // What the weights multiply.
  DType sums;
  // A step of a panel holds this many successive elements of each column, and a product's depth is
  // whole steps.
  int depth_of_step;

  bool is_narrow() const { return SizeOf(weights) < SizeOf(sums); }
  // Whether weights become the type of the sums as they are loaded.
  bool is_widened() const { return IsFloat(weights) && weights != sums; }
};

inline constexpr WeightFormat kWeightFormats[] = {
    {"f32", DType::kF32, DType::kF32, DType::kF32, 1},
    {"f16", DType::kF16, DType::kF32, DType::kF32, 1},
    {"int8", DType::kI8, DType::kU8, DType::kI32, 4},
};

// Null if weights are never stored as this type.
constexpr const WeightFormat* FindWeightFormat(DType weights) {
  for (const WeightFormat& format : kWeightFormats) {
    if (format.weights == weights) return &format;
  }
  return nullptr;
}

constexpr const WeightFormat& WeightFormatOf(DType weights) { return *FindWeightFormat(weights); }

}  // namespace limber

#endif  // LIMBER_IR_CORE_WEIGHT_FORMATS_H_
