#include "compiler/ops/linear.h"

#include <cmath>

#include "compiler/onnx/op_table.h"
#include "compiler/onnx/ops/linear.h"
#include "compiler/ops/block_weights.h"
#include "compiler/ops/routine.h"
#include "compiler/ops/shape.h"
#include "ir/analysis.h"

namespace limber::onnx {
namespace {

Tensor Scaled(Tensor x, double factor) {
  if (factor == 1) return x;
  return IsFloat(x.dtype()) ? x * factor : x * static_cast<int64_t>(factor);
}

// Whether integers can be scaled by it exactly, in their own type.
bool IsWhole(double factor) {
  return std::abs(factor) <= INT32_MAX && factor == std::trunc(factor);
}

// The quantised form of an input, if one scale serves all of it or, for weights, each column.
std::optional<ops::Quantized> QuantizedInput(const Node& n, int input, bool transposes) {
  std::optional<ops::Quantized> q = n.ItemAt(input).quantized;
  if (!q || SizeOf(q->values.dtype()) != 1 || q->scale.dtype() != n[input].dtype())
    return std::nullopt;
  if (transposes) q->values = Transposed(q->values);
  for (Tensor* parameter : {&q->scale, &q->zero}) {
    if (!*parameter || parameter->rank() == 0) continue;
    const bool is_per_column =
        input == 1 && n[1].rank() == 2 && parameter->dim(transposes ? 1 : 0) == 1;
    if (!is_per_column) return std::nullopt;
    *parameter = Reshape(*parameter, {parameter->size()});
  }
  return q;
}

// A constant that comes straight from DequantizeLinear stays narrow. If the first input comes from
// there too, the product is in 8 bits.
Tensor Multiply(const Node& n, bool transposes_a, bool transposes_b) {
  const std::optional<ops::Quantized> a = QuantizedInput(n, 0, transposes_a);
  const std::optional<ops::Quantized> b = a ? QuantizedInput(n, 1, transposes_b) : std::nullopt;
  if (b && b->values.rank() == 2 && ir::IsConstant(b->values.value())) {
    return Dequantize(IntegerMatMul(a->values, a->zero, b->values, b->zero), a->scale * b->scale,
                      {});
  }
  const Tensor rows = transposes_a ? Transposed(n[0]) : n[0];
  const auto as_matrix = [&](Tensor x) {
    return x && transposes_b ? Transposed(BroadcastTo(x, n[1].dims())) : x;
  };
  if (const std::optional<ops::Quantized>& q = n.ItemAt(1).quantized) {
    const ops::Quantized weights = {as_matrix(q->values), as_matrix(q->scale), as_matrix(q->zero)};
    if (const Tensor product = MatMulInBlocks(rows, weights)) return product;
  }
  return MatMul(rows, as_matrix(n[1]));
}

absl::Status Gemm(Node& n) {
  ASSIGN_OR_RETURN(const Tensor y, MultiplyAndAdd(n));
  return n.Give(y);
}

absl::Status Det(Node& n) {
  ASSIGN_OR_RETURN(const Tensor x, n.InputOfRank(0, 2));
  if (!IsFloat(x.dtype())) return Invalid("needs floats");
  const Dim size =
      RequireEqual(n.composer(), x.dim(-2), x.dim(-1), "the two sides of its matrices");
  const Dims batch = x.dims(0, x.rank() - 2);
  return n.Give(
      ops::CallRoutine(Routine::kDeterminant, {x}, {Product(batch), size}, {{x.dtype(), batch}}));
}

constexpr OpRow kRows[] = {
    {"Det", Det, 1},
    {"Einsum", [](Node& n) { return n.Give(Einsum(n.String("equation", ""), n.Inputs())); }, 1},
    {"Gemm", Gemm, 2},
    {"MatMul", [](Node& n) { return n.Give(Multiply(n, false, false)); }, 2},
};

}  // namespace

absl::StatusOr<Tensor> MultiplyAndAdd(const Node& n) {
  ASSIGN_OR_RETURN(const Tensor a, n.opset() < 29 ? n.InputOfRank(0, 2, 2) : n.InputOfRank(0, 1));
  RETURN_IF_ERROR(n.InputOfRank(1, 2, 2).status());
  n.Ignore({"broadcast"});  // Without it, C has the product's shape already.
  const double alpha = n.Float("alpha", 1);
  const double beta = n.Float("beta", 1);
  // Integers with other factors are rounded once, at the end.
  const bool keeps_type = IsFloat(a.dtype()) || (IsWhole(alpha) && IsWhole(beta));
  const auto term = [&](Tensor x, double factor) {
    return Scaled(keeps_type ? x : Cast(x, DType::kF64), factor);
  };
  Tensor y =
      term(Multiply(n, n.Int("transA", 0) != 0 && a.rank() > 1, n.Int("transB", 0) != 0), alpha);
  if (beta != 0 && n.HasInput(2)) y = y + BroadcastTo(term(n[2], beta), y.dims());
  return Cast(y, a.dtype());
}

OpFamily LinearOps() { return {"Linear algebra", kRows}; }

}  // namespace limber::onnx
