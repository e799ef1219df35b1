#include <limits>

#include "compiler/onnx/op_table.h"
#include "compiler/ops/interpolate.h"
#include "compiler/ops/linear.h"
#include "compiler/ops/routine.h"
#include "compiler/ops/shape.h"

namespace limber::onnx {
namespace {

using ops::Concatenated;
using ops::Interpolation;
using ops::Taps;

// Mirrors positions into the span from `low` that has this length.
Tensor Reflect(Tensor positions, double low, Tensor length) {
  const Tensor folded = ops::Apply(ScalarFn::kRem, {Abs(positions - low), 2 * length});
  return low + Where(length > 0, Minimum(folded, 2 * length - folded), 0);
}

absl::Status GridSample(Node& n) {
  ops::Composer& c = n.composer();
  ASSIGN_OR_RETURN(const Tensor x, n.InputOfRank(0, 3, 5));
  ASSIGN_OR_RETURN(Tensor grid, n.InputOfRank(1, x.rank(), x.rank()));
  ASSIGN_OR_RETURN(const int mode,
                   n.Choice("mode", {"linear", "bilinear", "cubic", "bicubic", "nearest"}));
  ASSIGN_OR_RETURN(const int padding, n.Choice("padding_mode", {"zeros", "border", "reflection"}));
  const Interpolation filter = mode < 2   ? Interpolation::kLinear
                               : mode < 4 ? Interpolation::kCubic
                                          : Interpolation::kNearest;
  const bool aligns_corners = n.Int("align_corners", 0) != 0;
  const int last = x.rank() - 1;
  grid = Conform(grid, Concatenated({{x.dim(0)}, grid.dims(1, last), {last - 1}}), "its grid");
  // The samples are computed in the grid's type, which must hold the input's values.
  if (x.dtype() != DType::kF32 && SizeOf(x.dtype()) >= 4) grid = Cast(grid, DType::kF64);
  std::vector<Taps> axes;
  for (int axis = 2; axis <= last; ++axis) {
    const Tensor length = Cast(FromDim(c, x.dim(axis) - aligns_corners), grid.dtype());
    const double low = aligns_corners ? 0 : -0.5;
    const auto confine = [&](Tensor positions) {
      return padding == 0 ? positions
                          : Clip(padding == 2 ? Reflect(positions, low, length) : positions, 0,
                                 x.dim(axis) - 1);
    };
    const Tensor positions = low + (SelectAt(grid, last, last - axis) + 1) / 2 * length;
    axes.push_back(
        TapsAround(filter == Interpolation::kCubic ? positions : confine(positions), filter));
    for (ops::Tap& tap : axes.back()) tap.index = confine(tap.index);
  }
  return n.Give(
      MoveAxis(Sample(MoveAxis(x, 1, last), IotaAlong(c, grid.dims(0, last), 0), axes), last, 1));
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
  const Tensor batch = Reshape(Cast(n[2], DType::kI64), {n[2].size()});
  c.RequireElements(batch.value(), 0, x.dim(0), [&](const Message& index) {
    return Message::Of("has the batch index ", index, ", but there are ", x.dim(0), " images");
  });
  const Tensor corners =
      Conform(n[1], {batch.dim(0), 4}, "its regions") * n.Float("spatial_scale", 1) -
      (half_pixel ? 0.5 : 0);

  // Samples are laid out as [region, row, column, sample's row, sample's column].
  std::vector<Taps> axes;
  Tensor samples = Full(c, x.dtype(), {}, 1);
  Tensor is_spare = Full(c, DType::kBool, {}, 0);  // Only other regions have that many samples.
  for (int a = 0; a < 2; ++a) {
    const Dim bins = AsExtent(c, n.Int(a == 0 ? "output_height" : "output_width", 1));
    const Tensor start = AlongAxis(SelectAt(corners, 1, 1 - a), 0, 5);
    const Tensor span = AlongAxis(SelectAt(corners, 1, 3 - a), 0, 5) - start;
    const Tensor bin_size = (half_pixel ? span : Maximum(span, 1)) / bins;
    const Tensor count =
        n.Int("sampling_ratio", 0) > 0
            ? Full(c, x.dtype(), Dims(5, 1), static_cast<double>(n.Int("sampling_ratio", 0)))
            : Ceil(bin_size);
    const Dim most =
        AsExtent(c, Max(ReadDim(Cast(Reduce(ScalarFn::kMax, count, {0}), DType::kI64)), 1));
    const Tensor sample = AlongAxis(Cast(Iota(c, most), x.dtype()), 3 + a, 5);
    const Tensor positions = start + (AlongAxis(Cast(Iota(c, bins), x.dtype()), 1 + a, 5) +
                                      (sample + 0.5) / Maximum(count, 1)) *
                                         bin_size;
    const Tensor is_used = (sample < count) & (positions >= -1) & (positions <= x.dim(2 + a));
    axes.push_back(TapsAround(Clip(positions, 0, x.dim(2 + a) - 1), Interpolation::kLinear));
    for (ops::Tap& tap : axes.back()) tap.weight = Where(is_used, tap.weight, 0);
    samples = samples * Maximum(count, 1);
    is_spare = is_spare | (sample >= Maximum(count, 1));
  }
  const auto sample = [&](const std::vector<Taps>& taps) {
    return Sample(MoveAxis(x, 1, 3), AlongAxis(batch, 0, 5), taps);
  };
  if (!takes_max)
    return n.Give(
        MoveAxis(DropAxes(Sum(sample(axes), {3, 4}) / Unsqueeze(samples, 5), {3, 4}), 3, 1));
  // The specification takes the largest of the four weighted corners, not of their sum.
  Tensor largest = sample({{axes[0][0]}, {axes[1][0]}});
  for (int corner = 1; corner < 4; ++corner)
    largest = Maximum(largest, sample({{axes[0][corner / 2]}, {axes[1][corner % 2]}}));
  largest = Where(Unsqueeze(is_spare, 5), -std::numeric_limits<double>::infinity(), largest);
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
