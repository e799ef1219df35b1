#include "compiler/ops/random.h"

#include <bit>

#include "compiler/onnx/op_table.h"
#include "compiler/ops/branch.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/shape.h"
#include "compiler/ops/table.h"

namespace limber::onnx {
namespace {

// Dropout's seed is an integer, and the others' a float.
ops::RandomSource SourceOf(const Node& n) {
  const Attribute* seed = n.Find("seed");
  if (seed == nullptr) return {n.composer(), std::nullopt};
  return {n.composer(),
          seed->ints.empty() ? std::bit_cast<uint64_t>(n.Float("seed", 0)) : seed->ints[0]};
}

DType WorkingTypeFor(DType type) { return type == DType::kF64 ? type : DType::kF32; }

Tensor DrawUniform(const Node& n, DType type, const Dims& dims) {
  const double low = n.Float("low", 0);
  return low + SourceOf(n).Uniform(type, dims) * (n.Float("high", 1) - low);
}

Tensor DrawNormal(const Node& n, DType type, const Dims& dims) {
  return n.Float("mean", 0) + n.Float("scale", 1) * SourceOf(n).Normal(type, dims);
}

// The shape and the type are the input's, if there is one.
template <Tensor (*kDraw)(const Node&, DType, const Dims&)>
absl::Status Random(Node& n) {
  ASSIGN_OR_RETURN(const DType type, n.Type("dtype", n.HasInput(0) ? n[0].dtype() : DType::kF32));
  if (!IsFloat(type)) return Invalid("can draw only floats, but is to give ", NameOf(type));
  Dims dims = n.HasInput(0) ? n[0].dims() : n.DimsFrom("shape", 0).value_or(Dims());
  for (Dim& dim : dims) dim = AsExtent(n.composer(), dim);
  return n.Give(Cast(kDraw(n, WorkingTypeFor(type), dims), type));
}

absl::Status Bernoulli(Node& n) {
  ASSIGN_OR_RETURN(const DType type, n.Type("dtype", n[0].dtype()));
  const Tensor chances = Cast(n[0], WorkingTypeFor(n[0].dtype()));
  return n.Give(Cast(SourceOf(n).Uniform(chances.dtype(), chances.dims()) < chances, type));
}

// The largest logit after adding Gumbel noise is a sample of their softmax.
Tensor DrawOneClass(const Node& n, Tensor logits) {
  const Tensor noise = -Log(-Log(SourceOf(n).Uniform(logits.dtype(), logits.dims())));
  return ArgExtreme(ScalarFn::kMax, logits + noise, 1);
}

// Each class takes a stretch of a line in proportion to its chance, and a sample is a point on it.
Tensor DrawClasses(const Node& n, Tensor logits, const Dim& samples) {
  ops::Composer& c = n.composer();
  const Dim& rows = logits.dim(0);
  const Dim& classes = logits.dim(1);
  c.Require(Less(0, classes), Message::Of("has no classes to draw from"));
  const Tensor largest = Reduce(ScalarFn::kMax, logits, {1});
  const Tensor chances = Where(IsEqual(logits, largest), 1, Exp(logits - largest));
  const Tensor ends =
      SelectAt(Cumulative(ScalarFn::kAdd, Unsqueeze(Cast(chances, DType::kF64), 2)), 2, 0);
  const Tensor points =
      SourceOf(n).Uniform(DType::kF64, {rows, samples}) * Narrow(ends, 1, Max(classes - 1, 0), 1);
  return ops::LastAtMost(points, classes, [&](Tensor i) {
    return GatherUnchecked(ends, 0, {IotaAlong(c, points.dims(), 0), i - 1});
  });
}

absl::Status Multinomial(Node& n) {
  ASSIGN_OR_RETURN(const Tensor given, n.InputOfRank(0, 2, 2));
  ASSIGN_OR_RETURN(const DType type, n.Type("dtype", DType::kI32));
  if (type != DType::kI32 && type != DType::kI64)
    return Invalid("can give only int32 or int64, but is to give ", NameOf(type));
  const Tensor logits = Cast(given, WorkingTypeFor(given.dtype()));
  const Dim samples = AsExtent(n.composer(), n.Int("sample_size", 1));
  return n.Give(
      Cast(samples == 1 ? DrawOneClass(n, logits) : DrawClasses(n, logits, samples), type));
}

// From opset 7 to 11, nothing can say that it is training.
Dim IsTraining(const Node& n) {
  if (n.opset() < 7) return n.Int("is_test", 0) == 0;
  return n.HasInput(2) ? ReadDim(Cast(n[2], DType::kBool)) : 0;
}

absl::Status Dropout(Node& n) {
  ops::Composer& c = n.composer();
  const Tensor x = n[0];
  n.Ignore({"ratio", "seed"});  // Unless it is training.
  const auto keep_all = [&]() -> Items { return {x, Full(c, DType::kBool, x.dims(), 1)}; };
  const auto drop = [&]() -> Items {
    const DType type = WorkingTypeFor(x.dtype());
    const Tensor given =
        n.HasInput(1) ? Cast(n[1], type) : Full(c, type, {}, n.Float("ratio", 0.5));
    c.Require(ReadDim((given >= 0) & (given < 1)), Message::Of("needs a ratio from 0 to below 1"));
    if (c.failed()) return keep_all();
    const Tensor ratio = Reshape(given, {});
    const Tensor mask = SourceOf(n).Uniform(type, x.dims()) >= ratio;
    return {x * Cast(mask, type) * (1 / (1 - ratio)), mask};
  };
  const Items results = BuildIf(c, IsTraining(n), drop, keep_all);
  const Tensor mask(c, results[1].value);
  return n.GiveItems({results[0], n.opset() >= 10 ? mask : Cast(mask, x.dtype())});
}

constexpr OpRow kRows[] = {
    {"Bernoulli", Bernoulli, 1, Takes::kTensors},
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
