// The gates and the mixtures of experts between a transformer's attention layers.

#include "compiler/onnx/op_table.h"
#include "compiler/ops/activation.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/linear.h"
#include "compiler/ops/loop.h"
#include "compiler/ops/shape.h"

namespace limber::onnx {
namespace {

absl::Status GiveGated(Node& n, Tensor gate) {
  return n.Give(gate * Conform(n[1], gate.dims(), "its second input"));
}

absl::Status GeGlu(Node& n) {
  ASSIGN_OR_RETURN(const int approximate, n.Choice("approximate", {"none", "tanh"}));
  return GiveGated(n, approximate ? ops::GeluByTanh(n[0]) : ops::Gelu(n[0]));
}

absl::Status SwiGlu(Node& n) { return GiveGated(n, n[0] * Sigmoid(n.Float("alpha", 1) * n[0])); }

// One product for each group that is chosen, with all the rows that chose it.
absl::Status GroupedMatMul(Node& n) {
  ops::Composer& c = n.composer();
  ASSIGN_OR_RETURN(const Tensor x, n.InputOfRank(0, 2, 2));
  ASSIGN_OR_RETURN(Tensor weights, n.InputOfRank(1, 3, 3));
  ASSIGN_OR_RETURN(const Tensor indices, n.InputOfRank(2, 2, 2));
  if (!IsInteger(indices.dtype())) return Invalid("needs integers as its group indices");
  if (n.Int("transB", 0) != 0) weights = Transposed(weights);
  const Dim groups = weights.dim(0), width = weights.dim(2), selections = indices.dim(1);
  RequireEqual(c, x.dim(1), weights.dim(1), "the inner sizes of its input and its weights");
  const Tensor bias = n.HasInput(3) ? Conform(n[3], {groups, width}, "its bias") : Tensor();
  const Tensor choices =
      Reshape(Cast(Conform(indices, {x.dim(0), selections}, "its group indices"), DType::kI64),
              {AsExtent(c, x.dim(0) * selections)});
  c.RequireElements(choices.value(), 0, groups, [&](const Message& index) {
    return Message::Of("has the group index ", index, ", but there are ", groups, " groups");
  });

  const Tensor chosen = Unique(choices, true).values;
  const auto multiply = [&](const Dim& counter, const Items& carries) {
    const Tensor group = SelectAt(chosen, 0, counter);
    const Dim index = Clamp(ReadDim(group), 0, groups - 1);
    const Tensor slots = TruePositions(IsEqual(choices, group));
    Tensor rows = MatMul(GatherUnchecked(x, 0, {slots / selections}), SelectAt(weights, 0, index));
    if (bias) rows = rows + SelectAt(bias, 0, index);
    return ops::LoopStep{{ops::Put({c, carries[0].value}, slots, rows, 0)}};
  };
  const Items last =
      BuildLoop(c, chosen.dim(0), 1, {Full(c, x.dtype(), {choices.dim(0), width}, 0)}, multiply);
  return n.Give(ops::Reshape({c, last[0].value}, {x.dim(0), selections, width}));
}

constexpr OpRow kRows[] = {
    {"GeGLU", GeGlu, 2},
    {"GroupedMatMul", GroupedMatMul, 3},
    {"SwiGLU", SwiGlu, 2},
};

}  // namespace

OpFamily FeedForwardOps() { return {"Gates and experts", kRows}; }

}  // namespace limber::onnx
