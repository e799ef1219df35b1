#include "compiler/onnx/op_table.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/shape.h"

namespace limber::onnx {
namespace {

using ops::AxisRange;
using ops::Concatenated;
using ops::Standardize;

double Epsilon(const Node& n) {
  n.Ignore({"stash_type"});  // The statistics are in float32 or better.
  return n.Float("epsilon", 1e-5);
}

// A vector with a value for each channel, laid out to broadcast against `x`.
Tensor PerChannel(Tensor vector, Tensor x) {
  return AlongAxis(Cast(Conform(vector, {x.dim(1)}, "its per-channel inputs"), x.dtype()), 1,
                   x.rank());
}

Tensor ScaleAndShift(Tensor x, Tensor scale, Tensor bias) {
  x = x * BroadcastTo(Cast(scale, x.dtype()), x.dims());
  return bias ? x + BroadcastTo(Cast(bias, x.dtype()), x.dims()) : x;
}

// Before opset 13 these worked on all the axes from `axis` on.
template <Tensor (*kFn)(Tensor, const Axes&)>
absl::Status OverAxis(Node& n) {
  ASSIGN_OR_RETURN(const int axis, n.Axis(n.opset() < 13 ? 1 : -1, n[0].rank()));
  return n.Give(kFn(n[0], AxisRange(axis, n.opset() < 13 ? n[0].rank() : axis + 1)));
}

Tensor Hardmax(Tensor x, const Axes& axes) {
  const int axis = axes.front();
  const Tensor rows = Reshape(x, Concatenated({x.dims(0, axis),
                                               {Product(x.dims(axis, axes.back() + 1))},
                                               x.dims(axes.back() + 1, x.rank())}));
  const Tensor is_first_largest =
      IsEqual(IotaAlong(x.composer(), rows.dims(), axis), ArgExtreme(ScalarFn::kMax, rows, axis));
  return Reshape(Cast(is_first_largest, x.dtype()), x.dims());
}

absl::Status LayerNormalization(Node& n) {
  ASSIGN_OR_RETURN(const int axis, n.Axis(-1, n[0].rank()));
  const ops::Standardized s = Standardize(n[0], AxisRange(axis, n[0].rank()), Epsilon(n));
  return n.Give({ScaleAndShift(s.result, n[1], n[2]), Cast(s.mean, DType::kF32),
                 Cast(s.inverse_deviation, DType::kF32)});
}

absl::Status RMSNormalization(Node& n) {
  const Tensor x = n[0];
  ASSIGN_OR_RETURN(const int axis, n.Axis(-1, x.rank()));
  return n.Give(
      ScaleAndShift(x * (1 / Sqrt(Mean(x * x, AxisRange(axis, x.rank())) + Epsilon(n))), n[1], {}));
}

absl::Status BatchNormalization(Node& n) {
  ASSIGN_OR_RETURN(const Tensor x, n.InputOfRank(0, 2));
  if (n.Int("training_mode", 0)) return Unsupported("is in training mode, which is not supported");
  n.Ignore({"momentum"});
  const auto parameter = [&](int i) { return n.Int("spatial", 1) ? PerChannel(n[i], x) : n[i]; };
  // In this form, constant parameters fold into two.
  const Tensor scale = parameter(1) / Sqrt(parameter(4) + Epsilon(n));
  return n.Give(x * scale + (parameter(2) - parameter(3) * scale));
}

absl::Status InstanceNormalization(Node& n) {
  ASSIGN_OR_RETURN(const Tensor x, n.InputOfRank(0, 3));
  return n.Give(Standardize(x, AxisRange(2, x.rank()), Epsilon(n)).result * PerChannel(n[1], x) +
                PerChannel(n[2], x));
}

absl::Status GroupNormalization(Node& n) {
  ASSIGN_OR_RETURN(const Tensor x, n.InputOfRank(0, 2));
  const int64_t groups = n.Int("num_groups", 0);
  if (groups < 1 || groups > kMaxExtent) return Invalid("has ", groups, " groups");
  const Dim channels = FloorDiv(x.dim(1), groups);
  n.composer().Require(
      Equal(channels * groups, x.dim(1)),
      Message::Of("cannot divide ", x.dim(1), " channels into ", groups, " groups"));
  const Tensor grouped =
      Standardize(Reshape(x, {x.dim(0), groups, channels * Product(x.dims(2, x.rank()))}), {2},
                  Epsilon(n))
          .result;
  // Before opset 21 there was a scale and a bias for each group.
  if (n.opset() < 21)
    return n.Give(
        Reshape(grouped * PerChannel(n[1], grouped) + PerChannel(n[2], grouped), x.dims()));
  return n.Give(Reshape(grouped, x.dims()) * PerChannel(n[1], x) + PerChannel(n[2], x));
}

absl::Status MeanVarianceNormalization(Node& n) {
  ASSIGN_OR_RETURN(const Axes axes, NormalizeAxes(n.Ints("axes", {0, 2, 3}), n[0].rank()));
  const Tensor centred = n[0] - Mean(n[0], axes);
  return n.Give(centred / (Sqrt(Mean(centred * centred, axes)) + 1e-9));
}

absl::Status LpNormalization(Node& n) {
  const Tensor x = n[0];
  ASSIGN_OR_RETURN(const int axis, n.Axis(-1, x.rank()));
  const Tensor norm = n.Int("p", 2) == 1 ? Sum(Abs(x), {axis}) : Sqrt(Sum(x * x, {axis}));
  return n.Give(Where(IsEqual(norm, 0), 0, x / norm));
}

absl::Status LRN(Node& n) {
  ASSIGN_OR_RETURN(const Tensor x, n.InputOfRank(0, 2));
  const int64_t size = n.Int("size", 0);
  if (size < 1 || size > kMaxExtent) return Invalid("has the size ", size);
  Dims before(x.rank());
  Dims after(x.rank());
  before[1] = (size - 1) / 2;
  after[1] = size / 2;
  const Tensor windows =
      View(Pad(x * x, before, after, 0), Concatenated({x.dims(), {size}}), [](Dims i) {
        i[1] = i[1] + i.back();
        i.pop_back();
        return i;
      });
  const Tensor energy = DropAxes(Sum(windows, {x.rank()}), {x.rank()});
  const Tensor base =
      n.Float("bias", 1) + n.Float("alpha", 1e-4) / static_cast<double>(size) * energy;
  return n.Give(x / ops::Apply(ScalarFn::kPow, {base, n.Float("beta", 0.75)}));
}

absl::StatusOr<Tensor> NegativeLogLikelihood(const Node& n, Tensor log_probabilities) {
  ASSIGN_OR_RETURN(const int reduction, n.Choice("reduction", {"mean", "sum", "none"}));
  ASSIGN_OR_RETURN(Tensor targets,
                   n.InputOfRank(1, log_probabilities.rank() - 1, log_probabilities.rank() - 1));
  targets = Cast(targets, DType::kI64);
  const Tensor counts = n.Find("ignore_index")
                            ? ~IsEqual(targets, n.Int("ignore_index", 0))
                            : Full(n.composer(), DType::kBool, targets.dims(), 1);
  targets = Where(counts, targets, 0);
  const Tensor weights = n.HasInput(2)
                             ? Where(counts, Take(Reshape(n[2], {n[2].size()}), targets, 0), 0)
                             : Cast(counts, n[0].dtype());
  const Tensor losses = Where(
      counts, -SelectAt(TakeAlongAxis(log_probabilities, Unsqueeze(targets, 1), 1), 1, 0) * weights,
      0);
  if (reduction == 2) return losses;
  const Axes all = AxisRange(0, losses.rank());
  return DropAxes(reduction == 1 ? Sum(losses, all) : Sum(losses, all) / Sum(weights, all), all);
}

absl::Status NegativeLogLikelihoodLoss(Node& n) {
  ASSIGN_OR_RETURN(const Tensor log_probabilities, n.InputOfRank(0, 2));
  ASSIGN_OR_RETURN(const Tensor loss, NegativeLogLikelihood(n, log_probabilities));
  return n.Give(loss);
}

absl::Status SoftmaxCrossEntropyLoss(Node& n) {
  ASSIGN_OR_RETURN(const Tensor scores, n.InputOfRank(0, 2));
  const Tensor log_probabilities = LogSoftmax(scores, {1});
  ASSIGN_OR_RETURN(const Tensor loss, NegativeLogLikelihood(n, log_probabilities));
  return n.Give({loss, log_probabilities});
}

constexpr OpRow kRows[] = {
    {"BatchNormalization", BatchNormalization, 5},
    {"GroupNormalization", GroupNormalization, 3},
    {"Hardmax", OverAxis<Hardmax>, 1},
    {"InstanceNormalization", InstanceNormalization, 3},
    {"LRN", LRN, 1},
    {"LayerNormalization", LayerNormalization, 2},
    {"LogSoftmax", OverAxis<ops::LogSoftmax>, 1},
    {"LpNormalization", LpNormalization, 1},
    {"MeanVarianceNormalization", MeanVarianceNormalization, 1},
    {"NegativeLogLikelihoodLoss", NegativeLogLikelihoodLoss, 2},
    {"RMSNormalization", RMSNormalization, 2},
    {"Softmax", OverAxis<ops::Softmax>, 1},
    {"SoftmaxCrossEntropyLoss", SoftmaxCrossEntropyLoss, 2},
};

}  // namespace

OpFamily NormalizationOps() { return {"Normalisation and losses", kRows}; }

}  // namespace limber::onnx
