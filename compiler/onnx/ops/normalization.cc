#include "compiler/onnx/op_table.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/shape.h"

namespace limber::onnx {
namespace {

using ops::AxisRange;
using ops::Concatenated;
using ops::Standardize;

double Epsilon(const Node& n) { return n.Float("epsilon", 1e-5); }

// The first input in the type of its statistics, which is never narrower than it or than float32.
absl::StatusOr<Tensor> Stashed(const Node& n) {
  ASSIGN_OR_RETURN(const DType stash, n.Type("stash_type", DType::kF32));
  if (!IsFloat(stash) || !IsFloat(n[0].dtype()))
    return Invalid("needs floats as its input and its stash_type");
  return stash == DType::kF64 ? Cast(n[0], stash) : Widen(n[0]);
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
  // An empty axis gets an element to choose, which no result depends on.
  Dims spare(rows.rank());
  spare[axis] = Equal(rows.dim(axis), 0);
  const Tensor is_first_largest =
      IsEqual(IotaAlong(x.composer(), rows.dims(), axis),
              ArgExtreme(ScalarFn::kMax, Pad(rows, Dims(rows.rank()), spare, 0), axis));
  return Reshape(Cast(is_first_largest, x.dtype()), x.dims());
}

absl::Status LayerNormalization(Node& n) {
  ASSIGN_OR_RETURN(const Tensor x, Stashed(n));
  ASSIGN_OR_RETURN(const DType stash, n.Type("stash_type", DType::kF32));
  ASSIGN_OR_RETURN(const int axis, n.Axis(-1, x.rank()));
  const ops::Standardized s = Standardize(x, AxisRange(axis, x.rank()), Epsilon(n));
  return n.Give({Cast(ScaleAndShift(s.result, n[1], n[2]), n[0].dtype()), Cast(s.mean, stash),
                 Cast(s.inverse_deviation, stash)});
}

// The result has the scale's type.
absl::Status RMSNormalization(Node& n) {
  ASSIGN_OR_RETURN(const Tensor x, Stashed(n));
  ASSIGN_OR_RETURN(const int axis, n.Axis(-1, x.rank()));
  const Tensor inverse_root = InverseRootMeanSquare(x, AxisRange(axis, x.rank()), Epsilon(n));
  const Tensor unit = Cast(x * inverse_root, Widen(n[1]).dtype());
  return n.Give({Cast(ScaleAndShift(unit, n[1], {}), n[1].dtype()), inverse_root});
}

// Between opsets 7 and 14, only its outputs show a BatchNormalization's mode.
bool IsTraining(const Node& n) {
  if (n.opset() < 7) return n.Int("is_test", 0) == 0;
  return n.opset() < 14 ? n.Wants(1) || n.Wants(2) : n.Int("training_mode", 0) != 0;
}

absl::Status BatchNormalization(Node& n) {
  ASSIGN_OR_RETURN(const Tensor input, n.InputOfRank(0, 1));
  const bool is_training = IsTraining(n);
  if (n.Wants(3) || n.Wants(4))
    return Unsupported("gives the saved statistics of training mode, which are not supported");
  if (!is_training && (n.Wants(1) || n.Wants(2)))
    return Invalid("gives running statistics, but is not in training mode");
  const Tensor x = Widen(input.rank() == 1 ? Unsqueeze(input, 1) : input);
  const bool is_spatial = n.Int("spatial", 1) != 0;
  const auto parameter = [&](int i) {
    if (is_spatial || n[i].rank() == 1) return PerChannel(n[i], x);
    return Cast(Conform(n[i], x.dims(1, x.rank()), "its per-feature inputs"), x.dtype());
  };
  Tensor mean = parameter(3);
  Tensor variance = parameter(4);
  Tensors outputs(5);
  const double momentum = n.Float("momentum", 0.9);
  if (is_training) {
    Axes axes = is_spatial ? AxisRange(2, x.rank()) : Axes();
    axes.insert(axes.begin(), 0);
    mean = Mean(x, axes);
    variance = Mean((x - mean) * (x - mean), axes);
    for (const auto& [output, current] : {std::pair(1, mean), std::pair(2, variance)}) {
      if (!n.Wants(output)) continue;
      const Tensor old = n[2 + output];
      RequireEqual(n.composer(), old.size(), current.size(), "its old and new statistics' sizes");
      const Tensor updated = parameter(2 + output) * momentum + current * (1 - momentum);
      outputs[output] = Cast(Reshape(updated, old.dims()), old.dtype());
    }
  }
  // In this form, constant parameters fold into two.
  const Tensor scale = parameter(1) / Sqrt(variance + Epsilon(n));
  const Tensor y = Cast(x * scale + (parameter(2) - mean * scale), input.dtype());
  outputs[0] = input.rank() == 1 ? SelectAt(y, 1, 0) : y;
  return n.Give(outputs);
}

absl::Status InstanceNormalization(Node& n) {
  ASSIGN_OR_RETURN(const Tensor x, n.InputOfRank(0, 3));
  return n.Give(Standardize(x, AxisRange(2, x.rank()), Epsilon(n)).result * PerChannel(n[1], x) +
                PerChannel(n[2], x));
}

absl::Status GroupNormalization(Node& n) {
  RETURN_IF_ERROR(n.InputOfRank(0, 2).status());
  ASSIGN_OR_RETURN(const Tensor x, Stashed(n));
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
  const Tensor unit = n.opset() < 21 ? grouped : Reshape(grouped, x.dims());
  const Tensor y = unit * PerChannel(n[1], unit) + PerChannel(n[2], unit);
  return n.Give(Cast(Reshape(y, x.dims()), n[0].dtype()));
}

absl::Status MeanVarianceNormalization(Node& n) {
  ASSIGN_OR_RETURN(Axes axes, NormalizeAxes(n.Ints("axes", {0, 2, 3}), n[0].rank()));
  if (axes.empty()) axes = AxisRange(0, n[0].rank());
  const Tensor centred = n[0] - Mean(n[0], axes);
  return n.Give(centred / (Sqrt(Mean(centred * centred, axes)) + n.Float("epsilon", 1e-9)));
}

absl::Status LpNormalization(Node& n) {
  const Tensor x = n[0];
  ASSIGN_OR_RETURN(const int axis, n.Axis(-1, x.rank()));
  const int64_t p = n.Int("p", 2);
  if (p != 1 && p != 2) return Invalid("has p = ", p, ", which is not 1 or 2");
  const Tensor norm = p == 1 ? Sum(Abs(x), {axis}) : Sqrt(Sum(x * x, {axis}));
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
  const Dim& classes = log_probabilities.dim(1);
  Dims samples = log_probabilities.dims();
  samples.erase(samples.begin() + 1);
  Tensor targets = Cast(Conform(n[1], samples, "its targets"), DType::kI64);
  const Tensor counts = n.Find("ignore_index")
                            ? ~IsEqual(targets, n.Int("ignore_index", 0))
                            : Full(n.composer(), DType::kBool, targets.dims(), 1);
  targets = Where(counts, targets, 0);
  n.composer().RequireElements(targets.value(), 0, classes, [&](const Message& target) {
    return Message::Of("has the target ", target, ", but there are ", classes, " classes");
  });
  const Tensor weights =
      n.HasInput(2) ? Where(counts, Take(Conform(n[2], {classes}, "its weights"), targets, 0), 0)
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
    {"BatchNormalization", BatchNormalization, 5, Takes::kTensors},
    {"GroupNormalization", GroupNormalization, 3, Takes::kTensors},
    {"Hardmax", OverAxis<Hardmax>, 1},
    {"InstanceNormalization", InstanceNormalization, 3},
    {"LRN", LRN, 1},
    {"LayerNormalization", LayerNormalization, 2, Takes::kTensors},
    {"LogSoftmax", OverAxis<ops::LogSoftmax>, 1},
    {"LpNormalization", LpNormalization, 1},
    {"MeanVarianceNormalization", MeanVarianceNormalization, 1},
    {"NegativeLogLikelihoodLoss", NegativeLogLikelihoodLoss, 2},
    {"RMSNormalization", RMSNormalization, 2, Takes::kTensors},
    {"SimplifiedLayerNormalization", RMSNormalization, 2, Takes::kTensors},
    {"Softmax", OverAxis<ops::Softmax>, 1},
    {"SoftmaxCrossEntropyLoss", SoftmaxCrossEntropyLoss, 2},
};

}  // namespace

OpFamily NormalizationOps() { return {"Normalisation and losses", kRows}; }

}  // namespace limber::onnx
