// The layers that ONNX Runtime's optimiser fuses. They are taken apart again, to fuse as any
// others.

#include <algorithm>

#include "compiler/onnx/op_table.h"
#include "compiler/onnx/ops/linear.h"
#include "compiler/onnx/ops/window.h"
#include "compiler/ops/activation.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/linear.h"
#include "compiler/ops/quantize.h"
#include "compiler/ops/reduce.h"
#include "compiler/ops/shape.h"
#include "support/status.h"
#include "support/text.h"

namespace limber::onnx {
namespace {

double Epsilon(const Node& n) { return n.Float("epsilon", 1e-12); }

Tensor Affine(Tensor x, Tensor scale, Tensor bias) {
  return PlusBias(x * BroadcastTo(scale, x.dims()), bias);
}

template <bool kIsSimplified>
absl::Status SkipLayerNormalization(Node& n) {
  ASSIGN_OR_RETURN(const Tensor x, n.InputOfRank(0, 2, 3));
  const Tensor sum = PlusBias(PlusBias(x, n[kIsSimplified ? 3 : 4]), n[1]);
  if (kIsSimplified) {
    const Tensor factor = InverseRootMeanSquare(sum, {x.rank() - 1}, Epsilon(n));
    const Tensor mean = Full(n.composer(), factor.dtype(), factor.dims(), 0);
    return n.Give({Affine(sum * factor, n[2], {}), mean, factor, sum});
  }
  const auto [y, mean, factor] = Standardize(sum, {x.rank() - 1}, Epsilon(n));
  return n.Give({Affine(y, n[2], n[3]), mean, factor, sum});
}

// In place of the positions, the quantised form has a scale for each of its five weights, and then
// a zero point for each.
template <bool kIsQuantized>
absl::Status EmbedLayerNormalization(Node& n) {
  enum Input : uint8_t {
    kWords,
    kSegments,
    kWordTable,
    kPositionTable,
    kSegmentTable,
    kScale,
    kBias,
    kMask,
    kPositions
  };
  n.Ignore({"mask_index_type"});  // It is for shape inference.
  ops::Composer& c = n.composer();
  ASSIGN_OR_RETURN(const Tensor words, n.InputOfRank(kWords, 2, 2));
  const auto real = [&](int input, Tensor x) -> absl::StatusOr<Tensor> {
    if (!kIsQuantized || !x) return x;
    ASSIGN_OR_RETURN(const Tensor step, n.TensorAt(kPositions + input - kWordTable));
    ASSIGN_OR_RETURN(const Tensor zero, n.TensorAt(kPositions + 5 + input - kWordTable));
    return Dequantize(x, ReshapeInferring(step, {}, false), ReshapeInferring(zero, {}, false));
  };
  RETURN_IF_ERROR(n.InputOfRank(kScale, 1, 1).status());
  ASSIGN_OR_RETURN(const Tensor scale, real(kScale, n[kScale]));
  ASSIGN_OR_RETURN(const Tensor bias, real(kBias, n[kBias]));
  Tensor sum;
  const auto add_rows = [&](int table_input, Tensor ids) -> absl::Status {
    ASSIGN_OR_RETURN(const Tensor table, n.InputOfRank(table_input, 2, 2));
    c.RequireElements(Cast(ids, DType::kI64).value(), 0, table.dim(0), [&](const Message& id) {
      return Message::Of("has the index ", id, " for a table of ", table.dim(0), " rows");
    });
    ASSIGN_OR_RETURN(const Tensor rows,
                     real(table_input, GatherUnchecked(table, 0, {Cast(ids, DType::kI64)})));
    sum = sum ? PlusBias(sum, rows) : rows;
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(add_rows(kWordTable, words));
  const bool has_positions = !kIsQuantized && n.HasInput(kPositions);
  RETURN_IF_ERROR(add_rows(kPositionTable, has_positions ? n[kPositions] : Iota(c, words.dim(1))));
  if (n.HasInput(kSegments)) RETURN_IF_ERROR(add_rows(kSegmentTable, n[kSegments]));
  Tensor lengths = Full(c, DType::kI32, {words.dim(0)}, 0);
  if (n.HasInput(kMask)) {
    const Tensor is_token = IsEqual(Conform(n[kMask], words.dims(), "its mask"), 1);
    lengths = DropAxes(Sum(Cast(is_token, DType::kI32), {1}), {1});
  }
  const Tensor standard = Standardize(sum, {sum.rank() - 1}, Epsilon(n)).result;
  return n.Give({Affine(standard, scale, bias), lengths, sum});
}

// `parameters` are those of the op that the activation was, in order.
absl::Status GiveActivated(Node& n, Tensor x, std::vector<double> parameters) {
  struct Activation {
    const char* name;
    size_t num_parameters;
    Tensor (*apply)(Tensor x, double a, double b);
  };
  constexpr Activation kActivations[] = {
      {"", 0, [](Tensor x, double, double) { return x; }},
      {"Relu", 0, [](Tensor x, double, double) { return Relu(x); }},
      {"Tanh", 0, [](Tensor x, double, double) { return Tanh(x); }},
      {"Sigmoid", 0, [](Tensor x, double, double) { return Sigmoid(x); }},
      {"Softplus", 0, [](Tensor x, double, double) { return Softplus(x); }},
      {"Softsign", 0, [](Tensor x, double, double) { return Softsign(x); }},
      {"LeakyRelu", 1, [](Tensor x, double a, double) { return LeakyRelu(x, a); }},
      {"Elu", 1, [](Tensor x, double a, double) { return Elu(x, a); }},
      {"ThresholdedRelu", 1, [](Tensor x, double a, double) { return Where(x > a, x, 0); }},
      {"Clip", 2, [](Tensor x, double a, double b) { return Clip(x, a, b); }},
      {"HardSigmoid", 2, ops::HardSigmoid},
      {"Selu", 2, [](Tensor x, double a, double b) { return b * Elu(x, a); }},
      {"HardSwish", 0, [](Tensor x, double, double) { return x * HardSigmoid(x, 1.0 / 6, 0.5); }},
  };
  const std::string name = n.String("activation", "");
  const Activation* found = std::ranges::find(kActivations, name, &Activation::name);
  if (found == std::end(kActivations))
    return Unsupported("has the activation ", Quoted(name), ", which is not supported");
  if (parameters.size() != found->num_parameters)
    return Invalid("needs ", Plural(found->num_parameters, "parameter"),
                   " for its activation, but has ", parameters.size());
  parameters.resize(2);
  return n.Give(found->apply(x, parameters[0], parameters[1]));
}

absl::Status FusedConv(Node& n) {
  ASSIGN_OR_RETURN(const Tensor y, ConvolveInputs(n));
  return GiveActivated(n, n.HasInput(3) ? y + Conform(n[3], y.dims(), "its addend") : y,
                       n.Floats("activation_params"));
}

absl::Status FusedGemm(Node& n) {
  ASSIGN_OR_RETURN(const Tensor y, MultiplyAndAdd(n));
  std::vector<double> parameters;
  for (const char* name : {"activation_alpha", "activation_beta", "activation_gamma"}) {
    if (n.Has(name)) parameters.push_back(n.Float(name, 0));
  }
  return GiveActivated(n, y, parameters);
}

absl::Status FusedMatMul(Node& n) {
  const auto operand = [&](int input, const std::string& letter) {
    Tensor x = n[input];
    const bool moves_batch = n.Int("transBatch" + letter, 0) != 0;
    const bool transposes = n.Int("trans" + letter, 0) != 0;
    if (x.rank() < 2) return x;
    if (moves_batch) x = MoveAxis(x, 0, x.rank() - 2);
    return transposes ? Transposed(x) : x;
  };
  const Tensor a = operand(0, "A");
  return n.Give(MatMul(a, operand(1, "B")) * n.Float("alpha", 1));
}

constexpr OpRow kRows[] = {
    {"com.microsoft::BiasGelu", [](Node& n) { return n.Give(Gelu(PlusBias(n[0], n[1]))); }, 2},
    {"com.microsoft::EmbedLayerNormalization", EmbedLayerNormalization<false>, 1},
    {"com.microsoft::FastGelu", [](Node& n) { return n.Give(GeluByTanh(PlusBias(n[0], n[1]))); },
     1},
    {"com.microsoft::FusedConv", FusedConv, 2},
    {"com.microsoft::FusedGemm", FusedGemm, 2},
    {"com.microsoft::FusedMatMul", FusedMatMul, 2},
    {"com.microsoft::Gelu", [](Node& n) { return n.Give(Gelu(n[0])); }, 1},
    {"com.microsoft::QEmbedLayerNormalization", EmbedLayerNormalization<true>, 1},
    {"com.microsoft::QuickGelu",
     [](Node& n) { return n.Give(n[0] * Sigmoid(n.Float("alpha", 1.702) * n[0])); }, 1},
    {"com.microsoft::SkipLayerNormalization", SkipLayerNormalization<false>, 3},
    {"com.microsoft::SkipSimplifiedLayerNormalization", SkipLayerNormalization<true>, 3},
};

}  // namespace

OpFamily FusedOps() { return {"ONNX Runtime's fused layers", kRows}; }

}  // namespace limber::onnx
