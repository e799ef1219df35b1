// The ways to store the constant right-hand side of a matmul. Types, packing, bounds, the verifiers
// and the flags all follow from this table. Beside its row, a new format needs its arithmetic in
// kernels/cpu/llvm/arithmetic.cc and, to be made from float32, its rounding in narrow_weights.cc.

#ifndef LIMBER_IR_CORE_WEIGHT_FORMATS_H_
#define LIMBER_IR_CORE_WEIGHT_FORMATS_H_

#include <cstdint>

#include "ir/core/dtype.h"

namespace limber {

// A column in blocks is a row of 32-bit words. Each block has a float32 scale, a float32 zero point
// and then its unsigned codes, lowest bits first. A weight is (code - zero) * scale.
inline constexpr int kBlockHeaderWords = 2;
inline constexpr int64_t kBlockSizes[] = {16, 32, 64, 128};

struct WeightFormat {
  const char* flag;  // As `vmcompile --weights` spells it.
  DType weights;     // No two formats have the same.
  DType rows;        // What the weights multiply.
  DType sums;
  // A step of a panel holds this many successive elements of each column, and a product's depth is
  // whole steps.
  int depth_of_step;
  int code_bits = 0;  // If the weights are in blocks. A product's depth is then whole blocks.

  bool has_blocks() const { return code_bits != 0; }
  bool is_narrow() const { return SizeOf(weights) < SizeOf(sums) || has_blocks(); }
  // Whether weights become the type of the sums as they are loaded.
  bool is_widened() const { return IsFloat(weights) && weights != sums; }

  int codes_in_word() const { return 32 / code_bits; }
  int64_t WordsOfBlock(int64_t block) const { return kBlockHeaderWords + block / codes_in_word(); }
  // The elements that hold a column of `depth` weights.
  int64_t StoredDepth(int64_t depth, int64_t block) const {
    return has_blocks() ? depth / block * WordsOfBlock(block) : depth;
  }
  // The size of block at which those are `stored_depth`, or 0 if there is none.
  int64_t BlockOf(int64_t depth, int64_t stored_depth) const {
    for (const int64_t block : kBlockSizes) {
      if (has_blocks() && depth % block == 0 && StoredDepth(depth, block) == stored_depth)
        return block;
    }
    return 0;
  }
};

inline constexpr WeightFormat kWeightFormats[] = {
    {"f32", DType::kF32, DType::kF32, DType::kF32, 1},
    {"f16", DType::kF16, DType::kF32, DType::kF32, 1},
    {"bf16", DType::kBF16, DType::kF32, DType::kF32, 1},
    {"int8", DType::kI8, DType::kU8, DType::kI32, 4},
    {"int4", DType::kU32, DType::kF32, DType::kF32, 1, 4},
    {"int8-blocks", DType::kI32, DType::kF32, DType::kF32, 1, 8},
};

// Null unless `code_bits` is 4 or 8.
constexpr const WeightFormat* FindBlockFormat(int code_bits) {
  for (const WeightFormat& format : kWeightFormats) {
    if (code_bits != 0 && format.code_bits == code_bits) return &format;
  }
  return nullptr;
}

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
