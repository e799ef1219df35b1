// The linear models and support vector machines of ai.onnx.ml. They compute in float32.

#include <algorithm>
#include <numeric>

#include "compiler/onnx/op_table.h"
#include "compiler/onnx/ops/ml_common.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/linear.h"
#include "compiler/ops/loop.h"
#include "compiler/ops/shape.h"
#include "compiler/ops/table.h"

namespace limber::onnx {
namespace {

// The tables over pairs of classes grow with the square.
constexpr int kMaxSvmClasses = 1024;

absl::StatusOr<Tensor> ReadVector(const Node& n, const std::string& name, int64_t count) {
  const std::vector<double> values = n.Floats(name);
  if (Count(values) != count)
    return Invalid("needs ", count, " values in ", name, ", but has ", values.size());
  return FloatTable(n.composer(), DType::kF32, values);
}

// A matrix whose rows each have a value for every feature of `x`.
absl::StatusOr<Tensor> ReadRows(const Node& n, const std::string& name, int64_t rows, Tensor x) {
  const std::vector<double> values = n.Floats(name);
  if (Count(values) % rows != 0)
    return Invalid("cannot divide ", values.size(), " ", name, " into ", rows, " rows");
  const Dim features = Count(values) / rows;
  n.composer().Require(
      Equal(features, x.dim(1)),
      Message::Of("has ", name, " for ", features, " features, but its input has ", x.dim(1)));
  return Reshape(FloatTable(n.composer(), DType::kF32, values), {rows, features});
}

absl::StatusOr<Tensor> LinearScores(const Node& n, Tensor x, int64_t count) {
  ASSIGN_OR_RETURN(const Tensor weights, ReadRows(n, "coefficients", count, x));
  if (n.Floats("intercepts").empty()) return Dense(x, weights, {});
  ASSIGN_OR_RETURN(const Tensor intercepts, ReadVector(n, "intercepts", count));
  return Dense(x, weights, intercepts);
}

absl::Status LinearRegressor(Node& n) {
  ASSIGN_OR_RETURN(const Tensor x, ReadExamples(n, DType::kF32));
  ASSIGN_OR_RETURN(const PostTransform transform, ReadPostTransform(n));
  ASSIGN_OR_RETURN(const int64_t targets, n.Size("targets", 1, 1));
  ASSIGN_OR_RETURN(const Tensor scores, LinearScores(n, x, targets));
  return n.Give(Transformed(transform, scores));
}

absl::Status LinearClassifier(Node& n) {
  n.Ignore({"multi_class"});  // It says how the model was trained.
  ASSIGN_OR_RETURN(const Tensor x, ReadExamples(n, DType::kF32));
  ASSIGN_OR_RETURN(const PostTransform transform, ReadPostTransform(n));
  ASSIGN_OR_RETURN(const std::vector<int64_t> labels, ReadLabels(n, "classlabels_ints"));
  const bool has_one_row = labels.size() == 2 && (n.Floats("intercepts").size() == 1 ||
                                                  x.dim(1) == Count(n.Floats("coefficients")));
  ASSIGN_OR_RETURN(Tensor scores, LinearScores(n, x, has_one_row ? 1 : Count(labels)));
  if (has_one_row) scores = BothClasses(scores);
  return n.Give({TopLabels(labels, scores), Transformed(transform, scores)});
}

// [examples, vectors]
absl::StatusOr<Tensor> KernelValues(const Node& n, Tensor x, int64_t count) {
  enum Kernel : uint8_t { kLinear, kPolynomial, kRadial };
  ASSIGN_OR_RETURN(const int kernel, n.Choice("kernel_type", {"LINEAR", "POLY", "RBF", "SIGMOID"}));
  ASSIGN_OR_RETURN(const Tensor vectors, ReadRows(n, "support_vectors", count, x));
  std::vector<double> parameters = n.Floats("kernel_params");
  if (parameters.empty()) parameters.resize(3);
  if (parameters.size() != 3) return Invalid("needs 3 kernel_params, but has ", parameters.size());
  const double gamma = parameters[0];
  if (kernel == kRadial) {
    const Tensor differences = Unsqueeze(x, 1) - vectors;
    return Exp(-gamma * DropAxes(Sum(differences * differences, {2}), {2}));
  }
  const Tensor products = Dense(x, vectors, {});
  if (kernel == kLinear) return products;
  const Tensor shifted = gamma * products + parameters[1];
  return kernel == kPolynomial ? ops::Apply(ScalarFn::kPow, {shifted, parameters[2]})
                               : Tanh(shifted);
}

// Without support vectors, the coefficients are those of a linear model.
absl::StatusOr<Tensor> ScoresWithoutVectors(const Node& n, Tensor x, int64_t count) {
  if (!n.Floats("support_vectors").empty()) return Invalid("has support_vectors, but counts none");
  n.Ignore({"kernel_type", "kernel_params"});
  ASSIGN_OR_RETURN(const Tensor weights, ReadRows(n, "coefficients", count, x));
  ASSIGN_OR_RETURN(const Tensor rho, ReadVector(n, "rho", 1));
  return Dense(x, weights, rho);
}

absl::StatusOr<Tensor> ScoresWithVectors(const Node& n, Tensor x, int64_t count) {
  ASSIGN_OR_RETURN(const Tensor kernels, KernelValues(n, x, count));
  ASSIGN_OR_RETURN(const Tensor coefficients, ReadVector(n, "coefficients", count));
  ASSIGN_OR_RETURN(const Tensor rho, ReadVector(n, "rho", 1));
  return Dense(kernels, Unsqueeze(coefficients, 0), rho);
}

absl::Status SvmRegressor(Node& n) {
  ASSIGN_OR_RETURN(const Tensor x, ReadExamples(n, DType::kF32));
  ASSIGN_OR_RETURN(const PostTransform transform, ReadPostTransform(n));
  ASSIGN_OR_RETURN(const int64_t count, n.Size("n_supports", 0, 0));
  ASSIGN_OR_RETURN(Tensor y,
                   count == 0 ? ScoresWithoutVectors(n, x, 1) : ScoresWithVectors(n, x, count));
  if (n.Int("one_class", 0) != 0) y = 2 * Cast(y > 0, DType::kF32) - 1;
  return n.Give(Transformed(transform, y));
}

// [examples, pairs], in favour of the first class of each of the pairs (0, 1), (0, 2), ... (1, 2).
// A vector has a coefficient against each class but its own.
absl::StatusOr<Tensor> PairMargins(const Node& n, Tensor x, const std::vector<int64_t>& counts) {
  const int classes = Count(counts);
  const int64_t total = std::reduce(counts.begin(), counts.end());
  ASSIGN_OR_RETURN(const Tensor kernels, KernelValues(n, x, total));
  ASSIGN_OR_RETURN(const Tensor flat, ReadVector(n, "coefficients", (classes - 1) * total));
  ASSIGN_OR_RETURN(const Tensor rho, ReadVector(n, "rho", classes * (classes - 1) / 2));
  const Tensor coefficients = Reshape(flat, {classes - 1, total});
  Tensors by_class;
  std::vector<int64_t> firsts;
  std::vector<int64_t> seconds;
  int64_t start = 0;
  for (int i = 0; i < classes; start += counts[i++]) {
    by_class.push_back(
        Dense(Narrow(kernels, 1, start, counts[i]), Narrow(coefficients, 1, start, counts[i]), {}));
    for (int j = i + 1; j < classes; ++j) {
      firsts.push_back(i * (classes - 1) + j - 1);
      seconds.push_back(j * (classes - 1) + i);
    }
  }
  const Tensor shares = ops::Concat(by_class, 1);
  const auto of = [&](const std::vector<int64_t>& columns) {
    return GatherUnchecked(shares, 1, {IntegerTable(n.composer(), DType::kI64, columns)});
  };
  return of(firsts) + of(seconds) + rho;
}

// [examples, classes, classes]: the chance that each class beats each other, from that of the first
// of each pair. It is 0 against itself.
Tensor Contests(Tensor chances, int classes) {
  const Tensor row = IotaAlong(chances.composer(), {classes, classes}, 0);
  const Tensor column = IotaAlong(chances.composer(), {classes, classes}, 1);
  const Tensor first = Minimum(row, column);
  const Tensor pair = first * (2 * classes - 3 - first) / 2 + Maximum(row, column) - 1;
  const Tensor chance = GatherUnchecked(chances, 1, {pair});
  return Where(row < column, chance, Where(row > column, 1 - chance, 0));
}

// The second method of Wu, Lin and Weng, which minimises p' Q p one class at a time. Each example
// stops where LIBSVM stops, since that shows in the third digit.
Tensor CoupledProbabilities(Tensor contests, int classes) {
  ops::Composer& c = contests.composer();
  const Tensor losses = Transposed(contests);
  const Tensor is_diagonal = IsEqual(Unsqueeze(Iota(c, classes), 1), Iota(c, classes));
  const Tensor diagonal = Sum(losses * losses, {2});
  const Tensor q = Where(is_diagonal, diagonal, -(losses * contests));
  // These are all [examples, classes, 1].
  const auto residuals = [&](Tensor p) {
    const Tensor product = Sum(q * Transposed(p), {2});
    return Sum(p * product, {1}) - product;
  };
  const auto sweep = [&](const Dim&, const Items& before) {
    const Tensor is_moving =
        Reduce(ScalarFn::kMax, Abs(residuals({c, before[0].value})), {1}) >= 0.005 / classes;
    const auto improve = [&](const Dim& which, const Items& carries) {
      const Tensor p(c, carries[0].value);
      const Tensor step = Where(is_moving, Narrow(residuals(p) / diagonal, 1, which, 1), 0);
      return ops::LoopStep{{Where(Narrow(is_diagonal, 1, which, 1), p + step, p) / (1 + step)}};
    };
    return ops::LoopStep{BuildLoop(c, classes, 1, before, improve),
                         ReadDim(Reduce(ScalarFn::kMax, is_moving, {0}))};
  };
  const Items last =
      BuildLoop(c, 100, 1, {Full(c, q.dtype(), diagonal.dims(), 1.0 / classes)}, sweep);
  return ops::SelectAt({c, last[0].value}, 2, 0);
}

absl::StatusOr<Tensor> Probabilities(const Node& n, Tensor margins, int classes) {
  ASSIGN_OR_RETURN(const Tensor a, ReadVector(n, "prob_a", margins.dim(1).constant()));
  ASSIGN_OR_RETURN(const Tensor b, ReadVector(n, "prob_b", margins.dim(1).constant()));
  const Tensor chances = Clip(Sigmoid(-(margins * a + b)), 1e-7, 1 - 1e-7);
  return CoupledProbabilities(Contests(chances, classes), classes);
}

absl::Status SvmClassifier(Node& n) {
  ASSIGN_OR_RETURN(const Tensor x, ReadExamples(n, DType::kF32));
  ASSIGN_OR_RETURN(const PostTransform transform, ReadPostTransform(n));
  ASSIGN_OR_RETURN(const std::vector<int64_t> labels, ReadLabels(n, "classlabels_ints"));
  const int classes = Count(labels);
  if (std::ranges::all_of(n.Ints("vectors_per_class"), [](int64_t count) { return count == 0; })) {
    ASSIGN_OR_RETURN(const Tensor scores, ScoresWithoutVectors(n, x, classes));
    return n.Give({TopLabels(labels, scores), Transformed(transform, scores)});
  }
  if (classes > kMaxSvmClasses) return Unsupported("has more than ", kMaxSvmClasses, " classes");
  ASSIGN_OR_RETURN(const auto counts, n.Sizes("vectors_per_class", classes, 0, 0));
  ASSIGN_OR_RETURN(const Tensor margins, PairMargins(n, x, counts));
  const Tensor votes = DropAxes(Sum(Contests(Cast(margins > 0, DType::kI32), classes), {2}), {2});
  Tensor scores = classes == 2 ? BothClasses(margins) : margins;
  if (!n.Floats("prob_a").empty() || !n.Floats("prob_b").empty()) {
    ASSIGN_OR_RETURN(scores, Probabilities(n, margins, classes));
  }
  return n.Give({TopLabels(labels, votes), Transformed(transform, scores)});
}

constexpr OpRow kRows[] = {
    {"ai.onnx.ml::LinearClassifier", LinearClassifier, 1},
    {"ai.onnx.ml::LinearRegressor", LinearRegressor, 1},
    {"ai.onnx.ml::SVMClassifier", SvmClassifier, 1},
    {"ai.onnx.ml::SVMRegressor", SvmRegressor, 1},
};

}  // namespace

OpFamily PredictorOps() { return {"Linear models and SVMs", kRows}; }

}  // namespace limber::onnx
