#include <limits>

#include "compiler/onnx/op_table.h"
#include "compiler/ops/linear.h"
#include "compiler/ops/routine.h"
#include "compiler/ops/sampling.h"
#include "compiler/ops/shape.h"

namespace limber::onnx {
namespace {

using ops::Concatenated;
using ops::Interpolation;
using ops::Taps;

absl::Status GridSample(Node& n) {
  ASSIGN_OR_RETURN(const Tensor x, n.InputOfRank(0, 3, 5));
  ASSIGN_OR_RETURN(Tensor grid, n.InputOfRank(1, x.rank(), x.rank()));
  ASSIGN_OR_RETURN(const int mode,
                   n.Choice("mode", {"linear", "bilinear", "cubic", "bicubic", "nearest"}));
  ASSIGN_OR_RETURN(const int padding, n.Choice("padding_mode", {"zeros", "border", "reflection"}));
  const Interpolation filter = mode < 2   ? Interpolation::kLinear
                               : mode < 4 ? Interpolation::kCubic
                                          : Interpolation::kNearest;
  // The samples are computed in the grid's type, which must hold the input's values.
  if (x.dtype() != DType::kF32 && SizeOf(x.dtype()) >= 4) grid = Cast(grid, DType::kF64);
  constexpr ops::Border kBorders[] = {ops::Border::kZeros, ops::Border::kEdge,
                                      ops::Border::kMirror};
  return n.Give(SampleGrid(x, grid, filter, kBorders[padding], n.Int("align_corners", 0) != 0));
}

absl::Status AffineGrid(Node& n) {
  ops::Composer& c = n.composer();
  Dims size = ReadDims(n[1]);
  if (size.size() != 4 && size.size() != 5)
    return Invalid("needs 4 or 5 sizes, but has ", size.size());
  ASSIGN_OR_RETURN(const Tensor theta, n.InputOfRank(0, 3, 3));
  RequireEqual(c, theta.dim(0), size[0], "its number of matrices and its batch size");
  size.erase(size.begin(), size.begin() + 2);
  for (Dim& extent : size) extent = AsExtent(c, extent);
  const int spatial = Count(size);
  Tensors coordinates;
  for (int axis = spatial - 1; axis >= 0; --axis) {
    const Tensor i = Cast(IotaAlong(c, size, axis), theta.dtype());
    coordinates.push_back(n.Int("align_corners", 0) ? 2 * i / Max(size[axis] - 1, 1) - 1
                                                    : (2 * i + 1) / size[axis] - 1);
  }
  coordinates.push_back(Full(c, theta.dtype(), size, 1));
  const Tensor points = Reshape(Stack(coordinates, spatial), {Product(size), spatial + 1});
  const Tensor moved = MatMul(
      points, Transposed(Conform(theta, {theta.dim(0), spatial, spatial + 1}, "its matrices")));
  return n.Give(Reshape(moved, Concatenated({{theta.dim(0)}, size, {spatial}})));
}

absl::Status RoiAlign(Node& n) {
  ops::Composer& c = n.composer();
  ASSIGN_OR_RETURN(const Tensor x, n.InputOfRank(0, 4, 4));
  ASSIGN_OR_RETURN(const int takes_max, n.Choice("mode", {"avg", "max"}));
  ASSIGN_OR_RETURN(const int mapping,
                   n.Choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}));
  const bool half_pixel = n.opset() >= 16 && mapping == 0;
  const Tensor batch = ImageIndices(Reshape(n[2], {n[2].size()}), x);
  const Tensor corners =
      Conform(n[1], {batch.dim(0), 4}, "its regions") * n.Float("spatial_scale", 1) -
      (half_pixel ? 0.5 : 0);
  const Dims bins = {AsExtent(c, n.Int("output_height", 1)), AsExtent(c, n.Int("output_width", 1))};
  const ops::RegionSamples samples = PlaceRegionSamples(
      corners, x.dims(2, 4), bins, n.Int("sampling_ratio", 0), /*at_least_a_pixel=*/!half_pixel);
  const std::vector<Taps>& axes = samples.axes;
  const auto sample = [&](const std::vector<Taps>& taps) {
    return Sample(MoveAxis(x, 1, 3), AlongAxis(batch, 0, 5), taps);
  };
  if (!takes_max)
    return n.Give(
        MoveAxis(DropAxes(Sum(sample(axes), {3, 4}) / Unsqueeze(samples.count, 5), {3, 4}), 3, 1));
  // The specification takes the largest of the four weighted corners, not of their sum.
  Tensor largest = sample({{axes[0][0]}, {axes[1][0]}});
  for (int corner = 1; corner < 4; ++corner)
    largest = Maximum(largest, sample({{axes[0][corner / 2]}, {axes[1][corner % 2]}}));
  largest = Where(Unsqueeze(samples.is_used, 5), largest, -std::numeric_limits<double>::infinity());
  return n.Give(MoveAxis(DropAxes(Reduce(ScalarFn::kMax, largest, {3, 4}), {3, 4}), 3, 1));
}

absl::Status NonMaxSuppression(Node& n) {
  ops::Composer& c = n.composer();
  ASSIGN_OR_RETURN(const Tensor scores, n.InputOfRank(1, 3, 3));
  Tensor boxes = Cast(Conform(n[0], {scores.dim(0), scores.dim(2), 4}, "its boxes"), DType::kF32);
  if (n.Int("center_point_box", 0)) {
    const Tensor centres = Narrow(boxes, 2, 0, 2);
    const Tensor halves = Narrow(boxes, 2, 2, 2) / 2;
    boxes = ops::Concat({centres - halves, centres + halves}, 2);
  }
  const Dim limit = n.HasInput(2) ? Clamp(ReadDim(n[2]), 0, scores.dim(2)) : 0;
  const auto threshold = [&](int input, double fallback) {
    return n.HasInput(input) ? BroadcastTo(Cast(n[input], DType::kF32), {1})
                             : Full(c, DType::kF32, {1}, fallback);
  };
  const Tensor thresholds =
      ops::Concat({threshold(3, 0), threshold(4, -std::numeric_limits<double>::infinity())}, 0);
  const Dim most = scores.dim(0) * scores.dim(1) * limit;
  const Tensors found = ops::CallRoutine(
      Routine::kSuppressOverlaps, {boxes, Cast(scores, DType::kF32), thresholds},
      Concatenated({scores.dims(), {limit}}), {{DType::kI64, {most, 3}}, {DType::kI64, {1}}});
  return n.Give(Narrow(found[0], 0, 0, Clamp(ReadDim(found[1]), 0, most)));
}

constexpr OpRow kRows[] = {
    {"AffineGrid", AffineGrid, 2},
    {"GridSample", GridSample, 2},
    {"NonMaxSuppression", NonMaxSuppression, 2},
    {"RoiAlign", RoiAlign, 3},
};

}  // namespace

OpFamily VisionOps() { return {"Vision", kRows}; }

}  // namespace limber::onnx
