#include "compiler/ops/bytes.h"

#include <vector>

#include "compiler/fusion/constant_elements.h"
#include "compiler/ops/linear.h"
#include "compiler/ops/reduce.h"
#include "compiler/ops/shape.h"
#include "compiler/ops/table.h"
#include "ir/analysis.h"
#include "ir/core/weight_formats.h"

namespace limber::ops {

Tensor Centred(const Biased& x) {
  return x.zero ? Cast(x.values, DType::kI32) - Cast(x.zero, DType::kI32)
                : Cast(x.values, DType::kI32);
}

Biased Recode(const Biased& x, DType type) {
  const int shift = x.values.dtype() == type ? 0 : type == DType::kU8 ? 128 : -128;
  const Tensor zero =
      (x.zero ? Cast(x.zero, DType::kI32) : Full(x.values.composer(), DType::kI32, {}, 0)) + shift;
  return {shift == 0 ? x.values : Cast(x.values, type) + shift,
          ir::IsSplatOf(zero.value(), 0) ? Tensor() : zero};
}

Tensor MultiplyBytes(Tensor rows, Tensor weights) {
  const auto in_whole_steps = [](Tensor x, int axis) {
    Dims after(x.rank());
    after[axis] = FloorMod(0 - x.dim(axis), WeightFormatOf(DType::kI8).depth_of_step);
    return Pad(x, Dims(x.rank()), after, 0).value();
  };
  ir::Value* padded = in_whole_steps(weights, 0);
  if (!ir::IsConstant(padded)) return MatMul(Cast(rows, DType::kI32), Cast(weights, DType::kI32));
  return rows.With(rows.composer().MatMul(in_whole_steps(rows, rows.rank() - 1), padded));
}

Tensor ColumnSums(Tensor weights) {
  const std::optional<fusion::ConstantElements> elements =
      fusion::ConstantElements::Of(weights.value());
  if (!elements) return SelectAt(Sum(Cast(weights, DType::kI32), {0}), 0, 0);
  const int64_t depth = weights.dim(0).constant();
  std::vector<int64_t> sums(weights.dim(1).constant());
  for (int64_t k = 0; k < depth; ++k) {
    for (int64_t column = 0; column < std::ssize(sums); ++column)
      sums[column] += LoadUnaligned<int8_t>(elements->Address({k, column}));
  }
  return IntegerTable(weights.composer(), DType::kI32, sums);
}

}  // namespace limber::ops
