// Reading images at the places that a grid or a list of regions gives.

#ifndef LIMBER_COMPILER_OPS_SAMPLING_H_
#define LIMBER_COMPILER_OPS_SAMPLING_H_

#include <vector>

#include "compiler/ops/interpolate.h"

namespace limber::ops {

// What lies beyond an image.
enum class Border : uint8_t { kZeros, kEdge, kMirror };

// Samples x[batch, channels, spatial...] at grid[batch, places..., coordinates], which has the rank
// of `x`. The coordinates start with the innermost axis, and run from -1 to 1: between the centres
// of the outer pixels if `aligns_corners`, and else between their outer edges.
Tensor SampleGrid(Tensor x, Tensor grid, Interpolation filter, Border border, bool aligns_corners);

// The indices as int64, checked to name images of the batch `x`.
Tensor ImageIndices(Tensor indices, Tensor x);

// Evenly spread samples, laid out as [region, bin's row, bin's column, sample's row, sample's
// column]. Regions that need fewer than others have unused ones, whose weights are 0.
struct RegionSamples {
  std::vector<Taps> axes;
  Tensor is_used;  // An empty region uses one sample, of weight 0.
  Tensor count;    // Of those in a bin of each region, but at least 1.
};

// `corners` are [regions, 4] as left, top, right and bottom, in an image of these `extents`. A bin
// has `ratio` samples each way if that is positive, and else about one for each pixel.
RegionSamples PlaceRegionSamples(Tensor corners, const Dims& extents, const Dims& bins,
                                 int64_t ratio, bool at_least_a_pixel);

}  // namespace limber::ops

#endif  // LIMBER_COMPILER_OPS_SAMPLING_H_
