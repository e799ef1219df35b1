#include "compiler/ops/sampling.h"

#include "compiler/ops/reduce.h"
#include "compiler/ops/shape.h"

namespace limber::ops {
namespace {

// Mirrors positions into the span from `low` that has this length.
Tensor Reflect(Tensor positions, double low, Tensor length) {
  const Tensor folded = Apply(ScalarFn::kRem, {Abs(positions - low), 2 * length});
  return low + Where(length > 0, Minimum(folded, 2 * length - folded), 0);
}

}  // namespace

Tensor SampleGrid(Tensor x, Tensor grid, Interpolation filter, Border border, bool aligns_corners) {
  Composer& c = x.composer();
  const int last = x.rank() - 1;
  grid = Conform(grid, Concatenated({{x.dim(0)}, grid.dims(1, last), {last - 1}}), "its grid");
  std::vector<Taps> axes;
  for (int axis = 2; axis <= last; ++axis) {
    const Tensor length = Cast(FromDim(c, x.dim(axis) - aligns_corners), grid.dtype());
    const double low = aligns_corners ? 0 : -0.5;
    const auto confine = [&](Tensor positions) {
      if (border == Border::kZeros) return positions;
      return Clip(border == Border::kMirror ? Reflect(positions, low, length) : positions, 0,
                  x.dim(axis) - 1);
    };
    const Tensor positions = low + (SelectAt(grid, last, last - axis) + 1) / 2 * length;
    axes.push_back(
        TapsAround(filter == Interpolation::kCubic ? positions : confine(positions), filter));
    for (Tap& tap : axes.back()) tap.index = confine(tap.index);
  }
  return MoveAxis(Sample(MoveAxis(x, 1, last), IotaAlong(c, grid.dims(0, last), 0), axes), last, 1);
}

Tensor ImageIndices(Tensor indices, Tensor x) {
  indices = Cast(indices, DType::kI64);
  x.composer().RequireElements(indices.value(), 0, x.dim(0), [&](const Message& index) {
    return Message::Of("has the batch index ", index, ", but there are ", x.dim(0), " images");
  });
  return indices;
}

RegionSamples PlaceRegionSamples(Tensor corners, const Dims& extents, const Dims& bins,
                                 int64_t ratio, bool at_least_a_pixel) {
  Composer& c = corners.composer();
  const DType type = corners.dtype();
  RegionSamples samples = {{}, Full(c, DType::kBool, {}, 1), Full(c, type, {}, 1)};
  for (int a = 0; a < 2; ++a) {
    const Tensor start = AlongAxis(SelectAt(corners, 1, 1 - a), 0, 5);
    const Tensor span = AlongAxis(SelectAt(corners, 1, 3 - a), 0, 5) - start;
    const Tensor bin_size = (at_least_a_pixel ? Maximum(span, 1) : span) / bins[a];
    const Tensor count =
        ratio > 0 ? Full(c, type, Dims(5, 1), static_cast<double>(ratio)) : Ceil(bin_size);
    const Dim most =
        AsExtent(c, Max(ReadDim(Cast(Reduce(ScalarFn::kMax, count, {0}), DType::kI64)), 1));
    const Tensor sample = AlongAxis(Cast(Iota(c, most), type), 3 + a, 5);
    const Tensor bin = AlongAxis(Cast(Iota(c, bins[a]), type), 1 + a, 5);
    const Tensor positions = start + (bin + (sample + 0.5) / Maximum(count, 1)) * bin_size;
    const Tensor counts = (sample < count) & (positions >= -1) & (positions <= extents[a]);
    samples.axes.push_back(TapsAround(Clip(positions, 0, extents[a] - 1), Interpolation::kLinear));
    for (Tap& tap : samples.axes.back()) tap.weight = Where(counts, tap.weight, 0);
    samples.is_used = samples.is_used & (sample < Maximum(count, 1));
    samples.count = samples.count * Maximum(count, 1);
  }
  return samples;
}

}  // namespace limber::ops
