#include "compiler/ops/linear.h"

#include "compiler/ops/bytes.h"
#include "compiler/ops/reduce.h"
#include "compiler/ops/shape.h"
#include "ir/analysis.h"

namespace limber::ops {
namespace {

Tensor WithDepth(Tensor x, int axis, const Dim& depth) {
  return x.dim(axis) == depth ? x : ViewAlong(x, axis, depth, [](const Dim& i) { return i; });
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
  // One column would fill a sixteenth of a tile, and as a sum it fuses with what makes `a`.
  const bool is_one_column = b.dim(-1) == 1 && a.rank() > 1 && !ir::IsConstant(b.value());
  if (a.dtype() != DType::kF32 || is_one_column) {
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
  const auto is_one_along = [](Tensor zero, int axis) {
    return !zero || zero.rank() < -axis || zero.dim(axis) == 1;
  };
  if (!has_weights || !IsByte(a) || !IsByte(b) || !is_one_along(a_zero, -1) ||
      !is_one_along(b_zero, -2))
    return MatMul(Centred({a, a_zero}), Centred({b, b_zero}));
  const Biased rows = Recode({a, a_zero}, DType::kU8);
  const Biased weights = Recode({b, b_zero}, DType::kI8);
  // Before the product, so that it is the product that shares a kernel with the rest.
  const Tensor row_sums = weights.zero ? Sum(Centred(rows), {a.rank() - 1}) : Tensor();
  Tensor product = MultiplyBytes(rows.values, weights.values);
  if (rows.zero) product = product - rows.zero * ColumnSums(weights.values);
  return weights.zero ? product - weights.zero * row_sums : product;
}

Tensor Dense(Tensor x, Tensor weights, Tensor bias) {
  const Tensor product = MatMul(x, Transposed(weights));
  return bias ? product + bias : product;
}

}  // namespace limber::ops
