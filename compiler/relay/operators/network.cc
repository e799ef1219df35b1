// Products, activations, normalisations and losses.

#include <algorithm>

#include "compiler/ops/activation.h"
#include "compiler/ops/axes.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/linear.h"
#include "compiler/ops/shape.h"
#include "compiler/ops/window.h"
#include "compiler/relay/operators.h"

namespace limber::relay {
namespace {

Result Multiply(Op o, bool transposes_a, bool transposes_b) {
  ASSIGN_OR_RETURN(const Tensor a, o.OfRank(0, transposes_a ? 2 : 1));
  ASSIGN_OR_RETURN(const Tensor b, o.OfRank(1, 2));
  ASSIGN_OR_RETURN(const DType type, o.ElementType("out_dtype", a.dtype()));
  const auto operand = [&](Tensor x, bool transposes) {
    return Widen(Cast(transposes ? Transposed(x) : x, type));
  };
  return Cast(MatMul(operand(a, transposes_a), operand(b, transposes_b)), type);
}

Result MultiplyByWeights(Op o, bool transposes_a, bool transposes_b) {
  ASSIGN_OR_RETURN(const Tensor weights, o.OfRank(1, 2));
  o.Confirm("units", {weights.dim(transposes_b ? -2 : -1)});
  return Multiply(o, transposes_a, transposes_b);
}

Tensor Along(Tensor vector, Tensor x, int axis) {
  return AlongAxis(Conform(vector, {x.dim(axis)}, "its vector"), axis, x.rank());
}

Result BiasAdd(Op o) {
  ASSIGN_OR_RETURN(const int axis, o.Axis(1, o[0].rank()));
  return o[0] + Along(o[1], o[0], axis);
}

Result Prelu(Op o) {
  ASSIGN_OR_RETURN(const int axis, o.Axis(1, o[0].rank()));
  return LeakyRelu(o[0], AlongAxis(o[1], axis, o[0].rank()));
}

template <Tensor (*kFn)(Tensor, const Axes&)>
Result OverAxis(Op o) {
  ASSIGN_OR_RETURN(const int axis, o.Axis(-1, o[0].rank()));
  return kFn(o[0], {axis});
}

Tensor ScaleAndCentre(Op o, Tensor x, int axis) {
  if (o.Flag("scale", true)) x = x * Along(o[1], x, axis);
  return o.Flag("center", true) ? x + Along(o[2], x, axis) : x;
}

double Epsilon(Op o) { return o.Float("epsilon", 1e-5); }

Result LayerNorm(Op o) {
  ASSIGN_OR_RETURN(const int axis, o.Axis(-1, o[0].rank()));
  return ScaleAndCentre(o, Standardize(o[0], {axis}, Epsilon(o)).result, axis);
}

Result BatchNorm(Op o) {
  ASSIGN_OR_RETURN(const int axis, o.Axis(1, o[0].rank()));
  const Tensor x =
      (o[0] - Along(o[3], o[0], axis)) * Along(1 / Sqrt(o[4] + Epsilon(o)), o[0], axis);
  return TupleOf({ScaleAndCentre(o, x, axis), o[3], o[4]});
}

Result InstanceNorm(Op o) {
  ASSIGN_OR_RETURN(const Tensor x, o.OfRank(0, 2));
  ASSIGN_OR_RETURN(const int axis, o.Axis(1, x.rank()));
  Axes spatial = ops::AxisRange(1, x.rank());
  std::erase(spatial, axis);
  return ScaleAndCentre(o, Standardize(x, spatial, Epsilon(o)).result, axis);
}

// TVM takes all the axes before the channels as the batch.
Result GroupNorm(Op o) {
  ASSIGN_OR_RETURN(const Tensor x, o.OfRank(0, 2));
  ASSIGN_OR_RETURN(const int axis, o.Axis(1, x.rank()));
  const Dim groups = AsExtent(o.c, o.Int("num_groups", 0));
  const Dim group_size = FloorDiv(x.dim(axis), groups) * Product(x.dims(axis + 1, x.rank()));
  const Tensor grouped = ReshapeInferring(x, {Product(x.dims(0, axis)), groups, group_size}, false);
  return ScaleAndCentre(o, Reshape(Standardize(grouped, {2}, Epsilon(o)).result, x.dims()), axis);
}

// The second result is the mask, which keeps everything, as at inference.
Result Dropout(Op o) {
  o.Ignore({"rate"});
  return TupleOf({o[0], Full(o.c, o[0].dtype(), o[0].dims(), 1)});
}

Result LocalResponseNorm(Op o) {
  ASSIGN_OR_RETURN(const Tensor x, o.FloatsOfRank(0, 1));
  ASSIGN_OR_RETURN(const int axis, o.Axis(1, x.rank()));
  const int64_t size = o.Int("size", 5);
  if (size % 2 != 1 || size > kMaxExtent) return Invalid("expects an odd size, but has ", size);
  o.Choice<bool>("norm_region", {{"ACROSS_CHANNELS", true}});
  const Tensor squares = MoveAxis(AroundAxis(x * x, axis), 1, 2);
  const Tensor sums = Pool(ScalarFn::kAdd, squares,
                           {{.kernel = size, .before = size / 2, .after = size / 2}}, false);
  const Tensor base = o.Float("bias", 2) + o.Float("alpha", 1e-4) / static_cast<double>(size) *
                                               Reshape(MoveAxis(sums, 2, 1), x.dims());
  return x / ops::Apply(ScalarFn::kPow, {base, o.Float("beta", 0.75)});
}

Result L2Normalize(Op o) {
  ASSIGN_OR_RETURN(Axes axes, ops::NormalizeAxes(o.Ints("axis"), o[0].rank()));
  if (axes.empty()) axes = ops::AxisRange(0, o[0].rank());
  std::ranges::sort(axes);
  return o[0] / Sqrt(Maximum(Sum(o[0] * o[0], axes), o.Float("eps", 0)));
}

Tensor Total(Tensor x) {
  const Axes axes = ops::AxisRange(0, x.rank());
  return DropAxes(Sum(x, axes), axes);
}

template <bool kTakesLog>
Result CrossEntropy(Op o) {
  ASSIGN_OR_RETURN(const Tensor x, o.FloatsOfRank(0, 2, 2));
  return -Total((kTakesLog ? Log(x) : x) * Conform(o[1], x.dims(), "its targets")) / x.dim(0);
}

Result NegativeLogLikelihood(Op o) {
  enum class Reduction : uint8_t { kMean, kSum, kNone };
  ASSIGN_OR_RETURN(const Tensor x, o.FloatsOfRank(0, 1));
  ASSIGN_OR_RETURN(const Tensor given, o.OfRank(1, x.rank() - 1, x.rank() - 1));
  const auto reduction = o.Choice<Reduction>(
      "reduction",
      {{"mean", Reduction::kMean}, {"sum", Reduction::kSum}, {"none", Reduction::kNone}});
  const int axis = std::min(1, x.rank() - 1);
  const Tensor is_ignored = IsEqual(Cast(given, DType::kI64), o.Int("ignore_index", -100));
  const Tensor targets = Where(is_ignored, 0, given);
  const Tensor weights =
      Where(is_ignored, 0, Take(Conform(o[2], {x.dim(axis)}, "its weights"), targets, 0));
  const Tensor chosen = SelectAt(TakeAlongAxis(x, Unsqueeze(targets, axis), axis), axis, 0);
  const Tensor losses = Where(is_ignored, 0, -chosen * weights);
  if (reduction == Reduction::kNone) return losses;
  return reduction == Reduction::kSum ? Total(losses) : Total(losses) / Total(weights);
}

Result BatchFlatten(Op o) {
  ASSIGN_OR_RETURN(const Tensor x, o.OfRank(0, 1));
  return Reshape(x, {x.dim(0), Product(x.dims(1, x.rank()))});
}

constexpr OperatorRow kRows[] = {
    {"einsum", [](Op o) -> Result { return Einsum(o.String("equation", ""), o.arguments); }, 1, 64},
    {"nn.batch_flatten", BatchFlatten, 1},
    {"nn.batch_matmul",
     [](Op o) { return Multiply(o, o.Flag("transpose_a"), o.Flag("transpose_b")); }, 2},
    {"nn.batch_norm", BatchNorm, 5},
    {"nn.bias_add", BiasAdd, 2},
    {"nn.cross_entropy", CrossEntropy<true>, 2},
    {"nn.cross_entropy_with_logits", CrossEntropy<false>, 2},
    {"nn.dense", [](Op o) { return MultiplyByWeights(o, false, true); }, 2},
    {"nn.dropout", Dropout, 1},
    {"nn.fast_softmax", OverAxis<ops::Softmax>, 1},
    {"nn.group_norm", GroupNorm, 3},
    {"nn.instance_norm", InstanceNorm, 3},
    {"nn.l2_normalize", L2Normalize, 1},
    {"nn.layer_norm", LayerNorm, 3},
    {"nn.leaky_relu", [](Op o) -> Result { return LeakyRelu(o[0], o.Float("alpha", 0.25)); }, 1},
    {"nn.log_softmax", OverAxis<ops::LogSoftmax>, 1},
    {"nn.lrn", LocalResponseNorm, 1},
    {"nn.matmul",
     [](Op o) { return MultiplyByWeights(o, o.Flag("transpose_a"), o.Flag("transpose_b")); }, 2},
    {"nn.nll_loss", NegativeLogLikelihood, 3},
    {"nn.prelu", Prelu, 2},
    {"nn.relu", [](Op o) -> Result { return Relu(o[0]); }, 1},
    {"nn.softmax", OverAxis<ops::Softmax>, 1},
};

}  // namespace

absl::Span<const OperatorRow> NetworkOperators() { return kRows; }

}  // namespace limber::relay
