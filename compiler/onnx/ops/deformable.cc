// A convolution whose taps are displaced by an input. It samples each window, and multiplies the
// samples by the weights.

#include "compiler/onnx/op_table.h"
#include "compiler/onnx/ops/window.h"
#include "compiler/ops/interpolate.h"
#include "compiler/ops/linear.h"
#include "compiler/ops/shape.h"

namespace limber::onnx {
namespace {

using ops::Concatenated;

Dim Share(ops::Composer& c, const Dim& channels, int64_t groups) {
  c.Require(Equal(FloorMod(channels, groups), 0),
            Message::Of("cannot divide ", channels, " channels into ", groups, " groups"));
  return FloorDiv(channels, groups);
}

// [batch, positions, taps, offset groups, channels of the group], with the spatial axes flattened.
Tensor SampleWindows(const Node& n, const ops::Window& window, const Dims& positions,
                     int64_t groups) {
  ops::Composer& c = n.composer();
  const Tensor x = n[0];
  const int spatial = Count(window);
  const Dims kernel = n[1].dims(2, x.rank());
  // An input with `count` numbers for each tap, as [batch, positions, taps, groups, count].
  const auto for_each_tap = [&](int input, int count, absl::string_view what) {
    const Dims given = Concatenated({{x.dim(0), groups * Product(kernel) * count}, positions});
    return Transpose(Reshape(Conform(n[input], given, what),
                             {x.dim(0), groups, Product(kernel), count, Product(positions)}),
                     {0, 4, 2, 1, 3});
  };
  const Tensor offsets = for_each_tap(2, spatial, "its offsets");
  std::vector<ops::Taps> axes;
  for (int a = 0; a < spatial; ++a) {
    const Tensor regular = AlongAxis(IotaAlong(c, positions, a), 1, 4) * window[a].stride +
                           AlongAxis(IotaAlong(c, kernel, a), 2, 4) * window[a].dilation -
                           window[a].before;
    axes.push_back(TapsAround(Cast(regular, x.dtype()) + SelectAt(offsets, 4, a),
                              ops::Interpolation::kLinear));
  }
  const Tensor images = Reshape(
      x, Concatenated({{x.dim(0) * groups, Share(c, x.dim(1), groups)}, x.dims(2, x.rank())}));
  const Tensor image = Reshape(Iota(c, images.dim(0)), {x.dim(0), 1, 1, groups});
  const Tensor samples = Sample(MoveAxis(images, 1, spatial + 1), image, axes);
  return n.HasInput(4) ? samples * for_each_tap(4, 1, "its mask") : samples;
}

absl::Status DeformConv(Node& n) {
  ops::Composer& c = n.composer();
  ASSIGN_OR_RETURN(const Tensor x, n.InputOfRank(0, 3, 6));
  ASSIGN_OR_RETURN(const Tensor weights, n.InputOfRank(1, x.rank(), x.rank()));
  ASSIGN_OR_RETURN(const ops::Window window, ReadWindow(n, weights.dims(2, x.rank())));
  ASSIGN_OR_RETURN(const int64_t groups, n.Size("group", 1, 1));
  ASSIGN_OR_RETURN(const int64_t offset_groups, n.Size("offset_group", 1, 1));
  Dims positions;
  for (int a = 0; a < Count(window); ++a)
    positions.push_back(CountPositions(c, window[a], x.dim(2 + a)));
  const Dim channels = RequireEqual(c, Share(c, x.dim(1), groups), weights.dim(1),
                                    "a group's channels in its input and its weights");
  const Dim filters = Share(c, weights.dim(0), groups);
  const Tensor samples = SampleWindows(n, window, positions, offset_groups);
  if (c.failed()) return absl::OkStatus();

  const Dim count = samples.dim(0) * samples.dim(1);
  const Dim& taps = samples.dim(2);
  const Tensor rows = MoveAxis(Reshape(samples, {count, taps, groups, channels}), 2, 0);
  const Tensor columns =
      Transpose(Reshape(weights, {groups, filters, channels, taps}), {0, 3, 2, 1});
  const Tensor products = MatMul(Reshape(rows, {groups, count, taps * channels}),
                                 Reshape(columns, {groups, taps * channels, filters}));
  Tensor y =
      Reshape(MoveAxis(products, 0, 1), Concatenated({{x.dim(0)}, positions, {weights.dim(0)}}));
  if (n.HasInput(3)) y = y + Conform(n[3], {weights.dim(0)}, "its bias");
  return n.Give(MoveAxis(y, x.rank() - 1, 1));
}

constexpr OpRow kRows[] = {{"DeformConv", DeformConv, 3}};

}  // namespace

OpFamily DeformableOps() { return {"Deformable convolution", kRows}; }

}  // namespace limber::onnx
