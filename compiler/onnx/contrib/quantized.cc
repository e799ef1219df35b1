// What ONNX Runtime's quantiser writes beyond the standard.

#include "compiler/onnx/op_table.h"
#include "compiler/onnx/ops/window.h"
#include "compiler/ops/activation.h"
#include "compiler/ops/linear.h"
#include "compiler/ops/quantize.h"
#include "compiler/ops/reduce.h"
#include "compiler/ops/shape.h"
#include "support/status.h"

namespace limber::onnx {
namespace {

using ops::AxisRange;

absl::Status DynamicQuantizeMatMul(Node& n) {
  return n.Give(PlusBias(DynamicMatMul(n[0], AxisRange(0, n[0].rank()), {n[1], n[2], n[3]}), n[4]));
}

absl::Status MatMulIntegerToFloat(Node& n) {
  return n.Give(PlusBias(Dequantize(IntegerMatMul(n[0], n[4], n[1], n[5]), n[2] * n[3], {}), n[6]));
}

absl::Status QGemm(Node& n) {
  ASSIGN_OR_RETURN(const Tensor a, n.InputOfRank(0, 2, 2));
  ASSIGN_OR_RETURN(const Tensor b, n.InputOfRank(3, 2, 2));
  const Tensor sums = IntegerMatMul(n.Int("transA", 0) != 0 ? Transposed(a) : a, n[2],
                                    n.Int("transB", 0) != 0 ? Transposed(b) : b, n[5]);
  const Tensor y = Dequantize(PlusBias(sums, n[6]), n[1] * n[4] * n.Float("alpha", 1), {});
  return n.Give(n.HasInput(7) ? Quantize(y, n[7], n[8], n.HasInput(8) ? n[8].dtype() : a.dtype())
                              : y);
}

// The rest have a scale and a zero point after each operand, and a last such pair for the result.

Tensor OneValue(Tensor x) { return x ? ReshapeInferring(x, {}, false) : x; }

Tensor Real(const Node& n, int input) {
  return Dequantize(n[input], OneValue(n[input + 1]), OneValue(n[input + 2]));
}

absl::Status GiveQuantized(Node& n, Tensor y, int scale_input, DType type) {
  ASSIGN_OR_RETURN(const Tensor scale, n.TensorAt(scale_input));
  return n.Give(Quantize(y, OneValue(scale), OneValue(n[scale_input + 1]), type));
}

absl::Status GiveUnary(Node& n, Tensor y) { return GiveQuantized(n, y, 3, n[0].dtype()); }

template <ScalarFn kFn>
absl::Status QLinearBinary(Node& n) {
  for (const int input : {3, 4}) RETURN_IF_ERROR(n.TensorAt(input).status());
  return GiveQuantized(n, ops::Apply(kFn, {Real(n, 0), Real(n, 3)}), 6, n[0].dtype());
}

absl::Status QLinearAveragePool(Node& n) {
  ASSIGN_OR_RETURN(const Tensor x, n.InputOfRank(0, 3));
  const int channels = n.Int("channels_last", 0) != 0 ? x.rank() - 1 : 1;
  ASSIGN_OR_RETURN(const Tensor y, AverageWindows(n, MoveAxis(Real(n, 0), channels, 1)));
  return GiveUnary(n, MoveAxis(y, 1, channels));
}

absl::Status QLinearGlobalAveragePool(Node& n) {
  RETURN_IF_ERROR(n.InputOfRank(0, 3).status());
  const int first = n.Int("channels_last", 0) != 0 ? 1 : 2;
  return GiveUnary(n, Mean(Real(n, 0), AxisRange(first, first + n[0].rank() - 2)));
}

absl::Status QLinearSoftmax(Node& n) {
  const bool is_old = n.Int("opset", 0) < 13;
  ASSIGN_OR_RETURN(const int axis, n.Axis(-1, n[0].rank()));
  return GiveUnary(n, Softmax(Real(n, 0), AxisRange(axis, is_old ? n[0].rank() : axis + 1)));
}

absl::Status QLinearConcat(Node& n) {
  if (n.num_inputs() % 3 != 2 || Count(n.Inputs()) != n.num_inputs())
    return Invalid("needs a scale and a zero point for its result and for each piece");
  ASSIGN_OR_RETURN(const int axis, n.Axis(0, n[2].rank()));
  Tensors pieces;
  for (int input = 2; input < n.num_inputs(); input += 3) pieces.push_back(Real(n, input));
  return GiveQuantized(n, ops::Concat(pieces, axis), 0, n[1].dtype());
}

constexpr OpRow kRows[] = {
    {"com.microsoft::DynamicQuantizeMatMul", DynamicQuantizeMatMul, 3},
    {"com.microsoft::MatMulIntegerToFloat", MatMulIntegerToFloat, 4},
    {"com.microsoft::QGemm", QGemm, 6},
    {"com.microsoft::QLinearAdd", QLinearBinary<ScalarFn::kAdd>, 2},
    {"com.microsoft::QLinearAveragePool", QLinearAveragePool, 2},
    {"com.microsoft::QLinearConcat", QLinearConcat, 5},
    {"com.microsoft::QLinearGlobalAveragePool", QLinearGlobalAveragePool, 5},
    {"com.microsoft::QLinearLeakyRelu",
     [](Node& n) { return GiveUnary(n, LeakyRelu(Real(n, 0), n.Float("alpha", 0.01))); }, 2},
    {"com.microsoft::QLinearMul", QLinearBinary<ScalarFn::kMul>, 2},
    {"com.microsoft::QLinearSigmoid", [](Node& n) { return GiveUnary(n, Sigmoid(Real(n, 0))); }, 2},
    {"com.microsoft::QLinearSoftmax", QLinearSoftmax, 2},
    {"com.microsoft::QLinearWhere",
     [](Node& n) { return GiveQuantized(n, Where(n[0], Real(n, 1), Real(n, 4)), 7, n[1].dtype()); },
     9},
};

}  // namespace

OpFamily FusedQuantizationOps() { return {"ONNX Runtime's 8-bit ops", kRows}; }

}  // namespace limber::onnx
