// Random values are a hash of the node, the loop iterations and the position. An executable is a
// pure function, so every run draws the same ones.

#include <numbers>

#include "compiler/onnx/op_table.h"
#include "compiler/ops/shape.h"

namespace limber::onnx {
namespace {

using ops::Apply;

// The finaliser of the SplitMix64 generator.
Tensor Scramble(Tensor x) {
  const auto fold = [](Tensor bits, int shift) {
    return Apply(ScalarFn::kXor, {bits, Apply(ScalarFn::kShiftRight, {bits, shift})});
  };
  return fold(fold(fold(x, 30) * 0xbf58476d1ce4e5b9, 27) * 0x94d049bb133111eb, 31);
}

// float32 values strictly between 0 and 1. Each `stream` is independent.
Tensor Uniform(const Node& n, const Dims& dims, int stream) {
  ops::Composer& c = n.composer();
  const uint64_t node =
      n.Find("seed") ? Scalar::FromDouble(DType::kF64, n.Float("seed", 0)).bits() : c.source();
  Tensor key = Scramble(Constant(c, Scalar::FromBits(DType::kU64, 2 * node + stream)));
  for (const Dim& counter : c.loop_nest().counters) key = Scramble(key + counter);
  const Tensor bits =
      Scramble(key + Cast(Iota(c, Product(dims)), DType::kU64) * 0x9e3779b97f4a7c15);
  return Reshape(
      (Cast(Cast(Apply(ScalarFn::kShiftRight, {bits, 41}), DType::kI32), DType::kF32) + 0.5) *
          0x1p-23,
      dims);
}

Tensor DrawUniform(const Node& n, const Dims& dims) {
  return n.Float("low", 0) + Uniform(n, dims, 0) * (n.Float("high", 1) - n.Float("low", 0));
}

// By the Box-Muller transform.
Tensor DrawNormal(const Node& n, const Dims& dims) {
  const Tensor direction = Apply(ScalarFn::kCos, {2 * std::numbers::pi * Uniform(n, dims, 1)});
  return n.Float("mean", 0) + n.Float("scale", 1) * Sqrt(-2 * Log(Uniform(n, dims, 0))) * direction;
}

Tensor DrawBernoulli(const Node& n, const Dims& dims) {
  return Uniform(n, dims, 0) < Cast(n[0], DType::kF32);
}

// The shape and the type are the input's, if there is one.
template <Tensor (*kDraw)(const Node&, const Dims&)>
absl::Status Random(Node& n) {
  ASSIGN_OR_RETURN(const DType type, n.Type("dtype", n.HasInput(0) ? n[0].dtype() : DType::kF32));
  Dims dims = n.HasInput(0) ? n[0].dims() : n.DimsFrom("shape", 0).value_or(Dims());
  for (Dim& dim : dims) dim = AsExtent(n.composer(), dim);
  return n.Give(Cast(kDraw(n, dims), type));
}

// The largest logit after adding Gumbel noise is a sample of their softmax.
absl::Status Multinomial(Node& n) {
  ASSIGN_OR_RETURN(const Tensor logits, n.InputOfRank(0, 2, 2));
  ASSIGN_OR_RETURN(const DType type, n.Type("dtype", DType::kI32));
  const Tensor noise = -Log(-Log(Uniform(
      n, {logits.dim(0), AsExtent(n.composer(), n.Int("sample_size", 1)), logits.dim(1)}, 0)));
  return n.Give(
      Cast(SelectAt(ArgExtreme(ScalarFn::kMax, Unsqueeze(Cast(logits, DType::kF32), 1) + noise, 2),
                    2, 0),
           type));
}

absl::Status Dropout(Node& n) {
  if (n.HasInput(2)) {
    const Tensor drops = n.HasInput(1) ? n[2] & (n[1] > 0) : n[2];
    n.composer().Require(Not(ReadDim(drops)),
                         Message::Of("is in training mode, which is not supported"));
  }
  n.Ignore({"ratio", "seed"});
  if (n.opset() < 7 && !n.Int("is_test", 0))
    return Unsupported("is in training mode, which is not supported");
  return n.Give(
      {n[0], Full(n.composer(), n.opset() >= 10 ? DType::kBool : n[0].dtype(), n[0].dims(), 1)});
}

constexpr OpRow kRows[] = {
    {"Bernoulli", Random<DrawBernoulli>, 1, Takes::kTensors},
    {"Dropout", Dropout, 1},
    {"Multinomial", Multinomial, 1},
    {"RandomNormal", Random<DrawNormal>, 0},
    {"RandomNormalLike", Random<DrawNormal>, 1, Takes::kTensors},
    {"RandomUniform", Random<DrawUniform>, 0},
    {"RandomUniformLike", Random<DrawUniform>, 1, Takes::kTensors},
};

}  // namespace

OpFamily RandomOps() { return {"Random values", kRows}; }

}  // namespace limber::onnx
