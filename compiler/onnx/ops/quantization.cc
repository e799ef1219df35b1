#include "compiler/onnx/op_table.h"
#include "compiler/ops/linear.h"
#include "compiler/ops/quantize.h"
#include "compiler/ops/shape.h"
#include "ir/analysis.h"

namespace limber::onnx {
namespace {

// Lays out a scale or a zero point, which is for the tensor, an axis or blocks along one, to
// broadcast against `x`.
absl::StatusOr<Tensor> Spread(const Node& n, Tensor parameter, Tensor x) {
  if (!parameter || parameter.size() == 1) {
    n.Ignore({"axis", "block_size"});
    return parameter ? Reshape(parameter, {}) : parameter;
  }
  ASSIGN_OR_RETURN(const int axis, n.Axis(1, x.rank()));
  ASSIGN_OR_RETURN(const int64_t block, n.Size("block_size", 0, 0));
  if (block == 0)
    return AlongAxis(Conform(parameter, {x.dim(axis)}, "its scale and zero point"), axis, x.rank());
  Dims dims = x.dims();
  dims[axis] = CeilDiv(dims[axis], block);
  return ViewAlong(Conform(parameter, dims, "its scale and zero point"), axis, x.dim(axis),
                   [&](const Dim& i) { return FloorDiv(i, block); });
}

absl::Status QuantizeLinear(Node& n) {
  n.Ignore({"saturate"});  // It is for float8.
  ASSIGN_OR_RETURN(const DType type,
                   n.Type("output_dtype", n.HasInput(2) ? n[2].dtype() : DType::kU8));
  if (!IsInteger(type)) return Invalid("cannot quantise to ", NameOf(type));
  if (n.HasInput(2) && n[2].dtype() != type)
    return Invalid("makes ", NameOf(type), ", but has a zero point of ", NameOf(n[2].dtype()));
  ASSIGN_OR_RETURN(const DType precision, n.Type("precision", n[1].dtype()));
  // A quotient of integers is rounded like any other, not truncated.
  ASSIGN_OR_RETURN(const Tensor scale,
                   Spread(n, Cast(n[1], IsFloat(precision) ? precision : DType::kF64), n[0]));
  ASSIGN_OR_RETURN(const Tensor zero, Spread(n, n[2], n[0]));
  return n.Give(Quantize(n[0], scale, zero, type));
}

absl::Status DequantizeLinear(Node& n) {
  ASSIGN_OR_RETURN(const DType type, n.Type("output_dtype", n[1].dtype()));
  ASSIGN_OR_RETURN(const Tensor scale, Spread(n, Widen(n[1]), n[0]));
  ASSIGN_OR_RETURN(const Tensor zero, Spread(n, n[2], n[0]));
  // What uses a table of weights mostly takes its codes. If not, a later pass folds it.
  constexpr int64_t kMostFoldedCodes = 1024;
  const ir::Folder folder = n.composer().options().folder;
  if (ir::StaticElementCount(n[0].value()->type) > kMostFoldedCodes)
    n.composer().set_folder(nullptr);
  Item result = Cast(Dequantize(n[0], scale, zero), type);
  n.composer().set_folder(folder);
  result.quantized = ops::Quantized{n[0], scale, zero};
  return n.GiveItems({result});
}

absl::Status DynamicQuantizeLinear(Node& n) {
  const ops::Quantized y = QuantizeDynamically(n[0], ops::AxisRange(0, n[0].rank()));
  return n.Give({y.values, Reshape(y.scale, {}), Reshape(y.zero, {})});
}

// A vector of scales or zero points for the left-hand side has one for each row.
Tensor ForRows(Tensor parameter) {
  return parameter && parameter.rank() == 1 && parameter.size() != 1 ? Unsqueeze(parameter, 1)
                                                                     : parameter;
}

absl::Status QLinearMatMul(Node& n) {
  const Tensor sums = IntegerMatMul(n[0], ForRows(n[2]), n[3], n[5]);
  return n.Give(Quantize(Dequantize(sums, ForRows(n[1]) * n[4], {}), n[6], n[7], n[7].dtype()));
}

constexpr OpRow kRows[] = {
    {"DequantizeLinear", DequantizeLinear, 2, Takes::kCodes},
    {"DynamicQuantizeLinear", DynamicQuantizeLinear, 1},
    {"MatMulInteger",
     [](Node& n) { return n.Give(IntegerMatMul(n[0], ForRows(n[2]), n[1], n[3])); }, 2},
    {"QLinearMatMul", QLinearMatMul, 8},
    {"QuantizeLinear", QuantizeLinear, 2, Takes::kTensors},
    {"com.microsoft::DequantizeLinear", DequantizeLinear, 2, Takes::kCodes},
    {"com.microsoft::QuantizeLinear", QuantizeLinear, 2, Takes::kTensors},
};

}  // namespace

OpFamily QuantizationOps() { return {"Quantisation", kRows}; }

}  // namespace limber::onnx
