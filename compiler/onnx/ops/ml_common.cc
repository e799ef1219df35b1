#include "compiler/onnx/ops/ml_common.h"

#include <numbers>

#include "compiler/ops/activation.h"
#include "compiler/ops/shape.h"
#include "compiler/ops/table.h"
#include "support/text.h"

namespace limber::onnx {
namespace {

// The softmax of the scores that are not zero.
Tensor SoftmaxZero(Tensor scores) {
  const Tensor counts = Abs(scores) > 1e-7;
  const Tensor some_count = Reduce(ScalarFn::kMax, counts, {1});
  const Tensor lowest = Constant(scores.composer(), Scalar::Lowest(scores.dtype()));
  return Softmax(Where(counts | IsNan(scores) | ~some_count, scores, lowest), {1});
}

// With Winitzki's approximation of the inverse of erf, which ONNX's reference also uses.
Tensor Probit(Tensor p) {
  constexpr double kA = 0.147;
  const Tensor x = 2 * p - 1;
  const Tensor log = Log((1 - x) * (1 + x));
  const Tensor b = 2 / (std::numbers::pi * kA) + log / 2;
  return std::numbers::sqrt2 * Sign(x) * Sqrt(Maximum(Sqrt(b * b - log / kA) - b, 0));
}

}  // namespace

absl::Status RefuseStrings(const Node& n, std::initializer_list<const char*> attributes) {
  for (const char* name : attributes) {
    if (const Attribute* attribute = n.Find(name); attribute && !attribute->strings.empty())
      return Unsupported("has the attribute ", Quoted(name), ", but strings are not supported");
  }
  return absl::OkStatus();
}

std::vector<Scalar> ReadScalars(const Node& n, const std::string& name) {
  std::vector<Scalar> scalars;
  const Attribute* attribute = n.Find(name);
  if (attribute == nullptr) return scalars;
  for (const int64_t value : attribute->ints)
    scalars.push_back(Scalar::FromInt(DType::kI64, value));
  for (const float value : attribute->floats)
    scalars.push_back(Scalar::FromDouble(DType::kF32, value));
  if (const std::optional<TensorData>& tensor = attribute->tensor) {
    const int64_t count = std::ssize(tensor->data.view()) / SizeOf(tensor->dtype);
    for (int64_t i = 0; i < count; ++i)
      scalars.push_back(Scalar::Load(tensor->dtype, tensor->data.data(), i));
  }
  return scalars;
}

absl::StatusOr<Tensor> ReadExamples(const Node& n, DType type) {
  ASSIGN_OR_RETURN(const Tensor x, n.InputOfRank(0, 1, 2));
  return Cast(x.rank() == 1 ? Unsqueeze(x, 0) : x, type);
}

absl::StatusOr<std::vector<int64_t>> ReadLabels(const Node& n, const std::string& name) {
  RETURN_IF_ERROR(RefuseStrings(n, {"classlabels_strings"}));
  std::vector<int64_t> labels = n.Ints(name);
  if (labels.size() < 2) return Invalid("needs 2 or more ", name, ", but has ", labels.size());
  return labels;
}

Tensor TopLabels(const std::vector<int64_t>& labels, Tensor scores) {
  return Entries(IntegerTable(scores.composer(), DType::kI64, labels),
                 SelectAt(ArgExtreme(ScalarFn::kMax, scores, 1), 1, 0));
}

Tensor BothClasses(Tensor margins) { return ops::Concat({-margins, margins}, 1); }

absl::StatusOr<PostTransform> ReadPostTransform(const Node& n) {
  ASSIGN_OR_RETURN(const int code, n.Choice("post_transform", {"NONE", "SOFTMAX", "LOGISTIC",
                                                               "SOFTMAX_ZERO", "PROBIT"}));
  return static_cast<PostTransform>(code);
}

Tensor Transformed(PostTransform transform, Tensor scores) {
  switch (transform) {
    case PostTransform::kSoftmax: return Softmax(scores, {1});
    case PostTransform::kLogistic: return Sigmoid(scores);
    case PostTransform::kSoftmaxZero: return SoftmaxZero(scores);
    case PostTransform::kProbit: return Probit(scores);
    case PostTransform::kNone: break;
  }
  return scores;
}

}  // namespace limber::onnx
