#include <numbers>

#include "compiler/onnx/op_table.h"
#include "compiler/ops/fourier.h"
#include "compiler/ops/shape.h"

namespace limber::onnx {
namespace {

using ops::Apply;
using ops::Concatenated;

constexpr double kTurn = 2 * std::numbers::pi;

void RequireRealOrComplex(Tensor x) {
  x.composer().Require(InRange(x.dim(-1), 1, 3),
                       Message::Of("needs a last axis of size 1 or 2, but has ", x.dim(-1)));
}

absl::Status DFT(Node& n) {
  ops::Composer& c = n.composer();
  ASSIGN_OR_RETURN(const Tensor x, n.InputOfRank(0, 2));
  RequireRealOrComplex(x);
  const Dim given_axis = n.HasInput(2) ? ReadDim(n[2]) : n.Int("axis", n.opset() < 20 ? 1 : -2);
  const Dim axis = Select(Less(given_axis, 0), given_axis + x.rank(), given_axis);
  c.Require(InRange(axis, 0, x.rank() - 1),
            Message::Of("cannot transform along axis ", given_axis));
  const Dims around = AroundAxis(SelectAt(x, x.rank() - 1, 0), axis).dims();
  Tensor signals = MoveAxis(Reshape(x, Concatenated({around, {x.dim(-1)}})), 1, 2);

  const bool inverse = n.Int("inverse", 0) != 0;
  const bool one_sided = n.Int("onesided", 0) != 0;
  const Dim length = AsExtent(c, n.HasInput(1)          ? ReadDim(n[1])
                                 : inverse && one_sided ? 2 * (around[1] - 1)
                                                        : around[1]);
  c.Require(Less(0, length), Message::Of("cannot transform a signal of length 0"));
  if (inverse && one_sided) {
    // Each bin but the first and the middle also stands for its conjugate.
    signals = Narrow(signals, 2, 0, Min(around[1], FloorDiv(length, 2) + 1));
    const Tensor bin = Iota(c, signals.dim(2));
    signals = signals * Unsqueeze(Where(IsEqual(bin, 0) | IsEqual(bin * 2, length),
                                        Full(c, x.dtype(), {}, 1), 2),
                                  1);
  }
  Tensor y = FourierTransform(signals, length,
                              one_sided && !inverse ? FloorDiv(length, 2) + 1 : length, inverse);
  if (inverse && one_sided) y = Narrow(y, 3, 0, 1);
  Dims dims = x.dims();
  for (int a = 0; a < x.rank(); ++a)
    dims[a] = a + 1 == x.rank() ? y.dim(3) : Select(Equal(axis, a), y.dim(2), dims[a]);
  return n.Give(Reshape(MoveAxis(y, 2, 1), dims));
}

absl::Status STFT(Node& n) {
  ops::Composer& c = n.composer();
  ASSIGN_OR_RETURN(Tensor x, n.InputOfRank(0, 2, 3));
  if (x.rank() == 2) x = Unsqueeze(x, 2);
  RequireRealOrComplex(x);
  const Dim step = AsExtent(c, ReadDim(n[1]));
  const Dim length = n.HasInput(2)   ? n[2].size()
                     : n.HasInput(3) ? AsExtent(c, ReadDim(n[3]))
                                     : x.dim(1);
  if (n.HasInput(2) && n.HasInput(3))
    RequireEqual(c, length, ReadDim(n[3]), "its window's size and its frame_length");
  c.Require(And(Less(0, step), InRange(length, 1, x.dim(1) + 1)),
            Message::Of("cannot take frames of ", length, " every ", step, " from ", x.dim(1),
                        " samples"));
  const Dims dims = {x.dim(0), FloorDiv(x.dim(1) - length, step) + 1, length, x.dim(2)};
  Tensor frames =
      View(x, dims, [&](const Dims& i) -> Dims { return {i[0], i[1] * step + i[2], i[3]}; });
  if (n.HasInput(2)) frames = frames * Reshape(n[2], {length, 1});
  return n.Give(FourierTransform(frames, length,
                                 n.Int("onesided", 1) ? FloorDiv(length, 2) + 1 : length, false));
}

// a0 - a1 cos(t) + a2 cos(2t)
absl::Status CosineWindow(Node& n, double a0, double a1, double a2) {
  ASSIGN_OR_RETURN(const DType type, n.Type("output_datatype", DType::kF32));
  const Dim size = AsExtent(n.composer(), ReadDim(n[0]));
  const Tensor t = Cast(Iota(n.composer(), size), DType::kF64) * kTurn /
                   (n.Int("periodic", 1) ? size : size - 1);
  return n.Give(
      Cast(a0 - a1 * Apply(ScalarFn::kCos, {t}) + a2 * Apply(ScalarFn::kCos, {2 * t}), type));
}

absl::Status HammingWindow(Node& n) {
  if (n.opset() < 29) return CosineWindow(n, 25.0 / 46, 21.0 / 46, 0);
  return CosineWindow(n, n.Float("alpha", 0.54F), n.Float("beta", 0.46F), 0);
}

absl::Status MelWeightMatrix(Node& n) {
  ops::Composer& c = n.composer();
  ASSIGN_OR_RETURN(const DType type, n.Type("output_datatype", DType::kF32));
  const Dim bands = AsExtent(c, ReadDim(n[0]));
  const Dim length = AsExtent(c, ReadDim(n[1]));
  // On any logarithmic scale, the edges of the bands are evenly spaced.
  const auto scalar = [&](int input) { return BroadcastTo(Cast(n[input], DType::kF64), {1}); };
  const Tensor low = Log(1 + scalar(3) / 700);
  const Tensor high = Log(1 + scalar(4) / 700);
  const Tensor hertz =
      700 * (Exp(low + Cast(Iota(c, bands + 2), DType::kF64) * (high - low) / (bands + 2)) - 1);
  const DType working = type == DType::kF64 ? type : DType::kF32;
  const Tensor edges = Cast(Floor(hertz * (length + 1) / scalar(2)), working);
  const Tensor left = Narrow(edges, 0, 0, bands);
  const Tensor centre = Narrow(edges, 0, 1, bands);
  const Tensor right = Narrow(edges, 0, 2, bands);
  const Tensor bin = Unsqueeze(Cast(Iota(c, FloorDiv(length, 2) + 1), working), 1);
  const Tensor slope = Where(bin < centre, bin - left, right - bin) /
                       Where(bin < centre, centre - left, right - centre);
  return n.Give(
      Cast(Where(IsEqual(bin, centre), 1, Where((bin > left) & (bin < right), slope, 0)), type));
}

constexpr OpRow kRows[] = {
    {"BlackmanWindow", [](Node& n) { return CosineWindow(n, 0.42, 0.5, 0.08); }, 1},
    {"DFT", DFT, 1},
    {"HammingWindow", HammingWindow, 1},
    {"HannWindow", [](Node& n) { return CosineWindow(n, 0.5, 0.5, 0); }, 1},
    {"MelWeightMatrix", MelWeightMatrix, 5, Takes::kTensors},
    {"STFT", STFT, 2},
};

}  // namespace

OpFamily SignalOps() { return {"Signals", kRows}; }

}  // namespace limber::onnx
