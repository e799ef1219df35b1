#include "compiler/ops/linear.h"

#include "compiler/ops/reduce.h"
#include "compiler/ops/shape.h"
#include "ir/analysis.h"
#include "ir/core/weight_formats.h"

namespace limber::ops {
namespace {

Tensor WithDepth(Tensor x, int axis, const Dim& depth) {
  return x.dim(axis) == depth ? x : ViewAlong(x, axis, depth, [](const Dim& i) { return i; });
}

// Stands for values - zero. The zero point may be left out.
struct Biased {
  Tensor values, zero;
};

Tensor Centred(const Biased& x) {
  return x.zero ? Cast(x.values, DType::kI32) - Cast(x.zero, DType::kI32)
                : Cast(x.values, DType::kI32);
}

// The same numbers as int8 or uint8, with an int32 zero point unless it is 0.
Biased Recode(const Biased& x, DType type) {
  const int shift = x.values.dtype() == type ? 0 : type == DType::kU8 ? 128 : -128;
  const Tensor zero =
      (x.zero ? Cast(x.zero, DType::kI32) : Full(x.values.composer(), DType::kI32, {}, 0)) + shift;
  return {shift == 0 ? x.values : Cast(x.values, type) + shift,
          ir::IsSplatOf(zero.value(), 0) ? Tensor() : zero};
}

Tensor PadToWholeSteps(Tensor x, int axis) {
  Dims after(x.rank());
  after[axis] = FloorMod(0 - x.dim(axis), WeightFormatOf(DType::kI8).depth_of_step);
  return Pad(x, Dims(x.rank()), after, 0);
}

// The builder folds a product much faster than a sum, but only up to a size.
Tensor ColumnSums(Tensor weights) {
  Composer& c = weights.composer();
  const Tensor ones = Full(c, DType::kU8, {1, weights.dim(0)}, 1);
  const Tensor sums = weights.With(c.MatMul(ones.value(), weights.value()));
  return ir::IsConstant(sums.value()) ? sums : Sum(Cast(weights, DType::kI32), {0});
}

// Multiplies uint8 by constant int8 as they are, and settles the zero points afterwards. Gives a
// null tensor if the weights do not fold.
Tensor MultiplyBytes(const Biased& rows, const Biased& weights) {
  const Tensor padded = PadToWholeSteps(weights.values, 0);
  if (!ir::IsConstant(padded.value())) return {};
  const int depth_axis = rows.values.rank() - 1;
  Tensor product = padded.With(
      padded.composer().MatMul(PadToWholeSteps(rows.values, depth_axis).value(), padded.value()));
  if (rows.zero) product = product - rows.zero * SelectAt(ColumnSums(padded), 0, 0);
  if (weights.zero) product = product - weights.zero * Sum(Centred(rows), {depth_axis});
  return product;
}

}  // namespace

Tensor MatMul(Tensor a, Tensor b) {
  Composer& c = a.composer();
  if (a.rank() == 0 || b.rank() == 0 || a.dtype() != b.dtype()) {
    c.Fail(Message::Of("cannot multiply ", NameOf(a.dtype()), a.dims(), " by ", NameOf(b.dtype()),
                       b.dims()));
    return a;
  }
  if (b.rank() == 1) {
    const Tensor column = MatMul(a, Unsqueeze(b, 1));
    return SelectAt(column, column.rank() - 1, 0);
  }
  if (a.rank() == 1 && (b.rank() > 2 || a.dtype() != DType::kF32)) {
    const Tensor row = MatMul(Unsqueeze(a, 0), b);
    return SelectAt(row, row.rank() - 2, 0);
  }
  c.Require(Equal(a.dim(-1), b.dim(-2)),
            Message::Of("cannot multiply ", a.dims(), " by ", b.dims(), ": the inner sizes ",
                        a.dim(-1), " and ", b.dim(-2), " differ"));
  // The left side keeps its own size where it can, so that a softmax there is still seen whole.
  const Dim depth = b.dim(-2).is_constant() ? b.dim(-2) : a.dim(-1);
  a = WithDepth(a, a.rank() - 1, depth);
  b = WithDepth(b, b.rank() - 2, depth);
  if (a.dtype() != DType::kF32) {
    const Tensor terms = Unsqueeze(a, a.rank()) * Unsqueeze(b, b.rank() - 2);
    return DropAxes(Sum(terms, {terms.rank() - 2}), {terms.rank() - 2});
  }
  if (b.rank() > 2) {
    const Dims batch = BroadcastDims(c, a.dims(0, a.rank() - 2), b.dims(0, b.rank() - 2));
    a = BroadcastTo(a, Concatenated({batch, {a.dim(-2), depth}}));
    b = Product(b.dims(0, b.rank() - 2)) == 1
            ? Reshape(b, {depth, b.dim(-1)})
            : BroadcastTo(b, Concatenated({batch, {depth, b.dim(-1)}}));
  }
  return a.With(c.MatMul(a.value(), b.value()));
}

Tensor IntegerMatMul(Tensor a, Tensor a_zero, Tensor b, Tensor b_zero) {
  const bool has_weights = b.rank() == 2 && a.rank() > 0 && ir::IsConstant(b.value()) &&
                           a.dim(-1) == b.dim(0) && b.size() != 0;
  const auto is_byte = [](Tensor x) { return x.dtype() == DType::kI8 || x.dtype() == DType::kU8; };
  const auto is_one_along = [](Tensor zero, int axis) {
    return !zero || zero.rank() < -axis || zero.dim(axis) == 1;
  };
  if (has_weights && is_byte(a) && is_byte(b) && is_one_along(a_zero, -1) &&
      is_one_along(b_zero, -2)) {
    const Biased weights = Recode({b, b_zero}, DType::kI8);
    if (const Tensor product = MultiplyBytes(Recode({a, a_zero}, DType::kU8), weights))
      return product;
  }
  return MatMul(Centred({a, a_zero}), Centred({b, b_zero}));
}

Tensor Dense(Tensor x, Tensor weights, Tensor bias) {
  const Tensor product = MatMul(x, Transposed(weights));
  return bias ? product + bias : product;
}

}  // namespace limber::ops
