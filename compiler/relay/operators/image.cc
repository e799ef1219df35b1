// Operators that read images between their pixels.

#include "compiler/ops/indexing.h"
#include "compiler/ops/sampling.h"
#include "compiler/ops/shape.h"
#include "compiler/relay/operators.h"
#include "compiler/relay/operators/layout.h"
#include "compiler/relay/operators/rounding.h"
#include "ir/analysis.h"

namespace limber::relay {
namespace {

using ops::Interpolation;

// Where an element of the result lies in the input.
enum class Mapping : uint8_t {
  kHalfPixel,
  kAlignCorners,
  kAsymmetric,
  kPyTorch,
  kTensorFlow,
  kCrop
};
enum class Rounding : uint8_t { kHalfAway, kHalfDown, kHalfUp, kDown, kUp };

struct Resizing {
  Interpolation filter;
  Mapping mapping;
  Rounding rounding = mapping == Mapping::kAlignCorners ? Rounding::kHalfAway : Rounding::kDown;
  double cubic_slope = -0.5;
  bool excludes_outside = false;
  Tensor exact_sizes = {};  // If they were given as floats, whose fractions count in the scale.
  Tensor region = {};       // For kCrop: the start on each axis and then the ends, as fractions.
  double outside = 0;       // The value beyond the input, for kCrop.
};

Interpolation ReadFilter(Op o, Interpolation fallback) {
  if (!o.Has("method")) return fallback;
  return o.Choice<Interpolation>("method", {{"nearest_neighbor", Interpolation::kNearest},
                                            {"nearest", Interpolation::kNearest},
                                            {"linear", Interpolation::kLinear},
                                            {"bilinear", Interpolation::kLinear},
                                            {"trilinear", Interpolation::kLinear},
                                            {"cubic", Interpolation::kCubic},
                                            {"bicubic", Interpolation::kCubic}});
}

Mapping ReadMapping(Op o) {
  return o.Choice<Mapping>("coordinate_transformation_mode",
                           {{"half_pixel", Mapping::kHalfPixel},
                            {"align_corners", Mapping::kAlignCorners},
                            {"asymmetric", Mapping::kAsymmetric},
                            {"pytorch_half_pixel", Mapping::kPyTorch},
                            {"tf_half_pixel_for_nn", Mapping::kTensorFlow},
                            {"tf_crop_and_resize", Mapping::kCrop}});
}

Tensor Number(ops::Composer& c, const Dim& dim) { return Cast(FromDim(c, dim), DType::kF32); }
Tensor Counting(ops::Composer& c, const Dim& count) { return Cast(Iota(c, count), DType::kF32); }

// Even steps `i` from `start` to `end`, which are fractions of the axis. A single one is midway.
Tensor CropPositions(Tensor start, Tensor end, const Dim& extent, Tensor i, Tensor size) {
  const Tensor step = (end - start) * (extent - 1) / (size - 1);
  return Where(size > 1, start * (extent - 1) + step * i, 0.5 * (start + end) * (extent - 1));
}

// In float32 and in TVM's order, since a position that is rounded may lie on the edge.
Tensor SourcePositions(Mapping mapping, const Dim& extent, Tensor i, Tensor size) {
  const Tensor scale = extent / size;
  // The maximum only keeps the product from being fused with the subtraction, unrounded.
  const Tensor centres = Maximum((i + 0.5) * scale, 0);
  switch (mapping) {
    case Mapping::kAlignCorners: return Where(size > 1, (extent - 1) / (size - 1) * i, 0);
    case Mapping::kAsymmetric: return scale * i;
    case Mapping::kPyTorch: return Where(size > 1, centres - 0.5, 0);
    case Mapping::kTensorFlow: return centres;
    default: return centres - 0.5;
  }
}

Tensor Nearest(Tensor positions, Rounding rounding) {
  constexpr double kSlack = 1e-5;  // For a whole position that was computed a little off.
  switch (rounding) {
    case Rounding::kHalfDown: return Ceil(positions - 0.5);
    case Rounding::kHalfUp: return Floor(positions + 0.5);
    case Rounding::kDown: return Floor(positions + kSlack);
    case Rounding::kUp: return Ceil(positions - kSlack);
    default: return RoundAway(positions);
  }
}

// Positions beyond the ends read the ends.
Tensor ReadAlong(Tensor x, int axis, Tensor positions, const Resizing& how) {
  const auto read = [&](Tensor indices) {
    return GatherUnchecked(x, axis, {Clip(Cast(indices, DType::kI64), 0, x.dim(axis) - 1)});
  };
  if (how.filter == Interpolation::kNearest) return read(Nearest(positions, how.rounding));
  const bool excludes = how.excludes_outside && how.filter == Interpolation::kCubic;
  ops::Taps taps = TapsAround(positions, how.filter);
  Tensor total;
  for (ops::Tap& tap : taps) {
    tap.weight = FilterWeight(how.filter, positions - tap.index, how.cubic_slope);
    if (excludes) tap.weight = Where((tap.index >= 0) & (tap.index < x.dim(axis)), tap.weight, 0);
    total = total ? total + tap.weight : tap.weight;
  }
  Tensor sum;
  for (const ops::Tap& tap : taps) {
    const Tensor weight = Cast(excludes ? tap.weight / total : tap.weight, x.dtype());
    const Tensor share = read(tap.index) * AlongAxis(weight, axis, x.rank());
    sum = sum ? sum + share : share;
  }
  return sum;
}

// `x` is [batch, channels, spatial...]. Integers that are blended come out as float32.
Tensor ResizeImages(Tensor x, const Dims& sizes, const Resizing& how) {
  ops::Composer& c = x.composer();
  const bool is_nearest = how.filter == Interpolation::kNearest;
  if (!is_nearest && !IsFloat(x.dtype())) x = Cast(x, DType::kF32);
  Tensor is_outside = Full(c, DType::kBool, {}, 0);
  for (int a = Count(sizes) - 1; a >= 0; --a) {
    const int axis = 2 + a;
    const Dim extent = x.dim(axis);
    const Dim count = AsExtent(c, sizes[a]);
    c.Require(Or(Less(0, extent), Equal(count, 0)), Message::Of("cannot resize an empty axis"));
    const Tensor i = Counting(c, count);
    const Tensor size = how.exact_sizes ? SelectAt(how.exact_sizes, 0, a) : Number(c, count);
    // With two spatial axes, TVM repeats elements here whatever the rounding.
    const bool may_repeat = is_nearest && !how.exact_sizes && how.mapping == Mapping::kAsymmetric &&
                            (how.rounding == Rounding::kDown || Count(sizes) == 2);
    if (const std::optional<Dim> times = extent == 0 ? std::nullopt : DivideExactly(count, extent);
        may_repeat && times && times->is_constant()) {
      x = ViewAlong(x, axis, count, [&](const Dim& at) { return FloorDiv(at, *times); });
    } else if (how.mapping == Mapping::kCrop) {
      const Tensor positions = CropPositions(
          SelectAt(how.region, 0, a), SelectAt(how.region, 0, Count(sizes) + a), extent, i, size);
      is_outside =
          is_outside | AlongAxis((positions < 0) | (positions > extent - 1), axis, x.rank());
      x = ReadAlong(x, axis, positions, how);
    } else {
      x = ReadAlong(x, axis, SourcePositions(how.mapping, extent, i, size), how);
    }
  }
  return how.mapping == Mapping::kCrop ? Where(is_outside, how.outside, x) : x;
}

// A dyn. operator has the sizes and then the region as arguments.
template <int kSpatial>
Result Resize(Op o) {
  ASSIGN_OR_RETURN(const Layout layout, ReadImageLayout(o, kSpatial));
  ASSIGN_OR_RETURN(const DType type, o.ElementType("out_dtype", o[0].dtype()));
  const Dims sizes = o.Integers(1, "size");
  if (Count(sizes) != kSpatial)
    return Invalid("expects ", kSpatial, " sizes, but has ", sizes.size());
  Resizing how = {ReadFilter(o, Interpolation::kLinear), ReadMapping(o)};
  how.rounding = o.Choice<Rounding>("rounding_method", {{"round", Rounding::kHalfAway},
                                                        {"", how.rounding},
                                                        {"round_prefer_floor", Rounding::kHalfDown},
                                                        {"round_prefer_ceil", Rounding::kHalfUp},
                                                        {"floor", Rounding::kDown},
                                                        {"ceil", Rounding::kUp}});
  if (o[1] && IsFloat(o[1].dtype())) how.exact_sizes = Reshape(Cast(o[1], DType::kF32), {kSpatial});
  how.cubic_slope = o.Float("cubic_alpha", how.cubic_slope);
  how.excludes_outside = o.Flag("cubic_exclude");
  how.outside = o.Float("extrapolation_value", 0);
  Tensors region = {Full(o.c, DType::kF32, {0}, 0)};
  for (const double bound : o.Floats("roi")) region.push_back(Full(o.c, DType::kF32, {1}, bound));
  if (how.mapping == Mapping::kCrop)
    how.region =
        Conform(o[2] ? Cast(o[2], DType::kF32) : Concat(region, 0), {2 * kSpatial}, "its roi");
  return Cast(layout.Out(ResizeImages(layout.In(o[0]), sizes, how)), type);
}

// TVM rounds halves to even as it compiles, and away from zero at run time.
Dim ScaledExtent(const Dim& extent, Tensor scale, bool is_dynamic) {
  // A whole factor keeps the size a formula of the input's.
  const Scalar known = ir::AsSplat(scale.value()).value_or(Scalar());
  if (known.ToInt() >= 1 && known.ToInt() <= kMaxExtent &&
      static_cast<double>(known.ToInt()) == known.ToDouble())
    return extent * known.ToInt();
  return ReadDim(Cast(is_dynamic ? RoundAway(scale * extent) : Round(scale * extent), DType::kI64));
}

// A dyn. operator has the scales as arguments.
template <int kSpatial>
Result Upsample(Op o) {
  constexpr const char* kScales[] = {"scale_d", "scale_h", "scale_w"};
  ASSIGN_OR_RETURN(const Layout layout, ReadImageLayout(o, kSpatial));
  const Tensor x = layout.In(o[0]);
  Dims sizes;
  for (int a = 0; a < kSpatial; ++a) {
    // With dynamic scales, the attributes are left as they happen to be.
    const double scale = o.Float(kScales[3 - kSpatial + a], 1);
    sizes.push_back(o[1] ? ScaledExtent(x.dim(2 + a), Cast(o[1 + a], DType::kF32), true)
                         : ScaledExtent(x.dim(2 + a), Full(o.c, DType::kF64, {}, scale), false));
  }
  const Mapping mapping = kSpatial == 3             ? ReadMapping(o)
                          : o.Flag("align_corners") ? Mapping::kAlignCorners
                                                    : Mapping::kAsymmetric;
  if (mapping == Mapping::kCrop) return Invalid("has no region to crop");
  return Cast(layout.Out(ResizeImages(x, sizes, {ReadFilter(o, Interpolation::kNearest), mapping})),
              x.dtype());
}

// Each box is (top, left, bottom, right) as fractions of the image that its index names.
Result CropAndResize(Op o) {
  ASSIGN_OR_RETURN(const Layout layout, ReadImageLayout(o, 2));
  ASSIGN_OR_RETURN(const DType type, o.ElementType("out_dtype", o[0].dtype()));
  ASSIGN_OR_RETURN(const auto sizes, ReadList(o, "crop_size", 2, 1));
  ASSIGN_OR_RETURN(const Tensor indices, o.OfRank(2, 1, 1));
  const Interpolation filter = ReadFilter(o, Interpolation::kLinear);
  if (filter == Interpolation::kCubic) return Unsupported("has no cubic method");
  const Tensor x = layout.In(IsFloat(o[0].dtype()) ? o[0] : Cast(o[0], DType::kF32));
  const Tensor boxes = Cast(Conform(o[1], {indices.dim(0), 4}, "its boxes"), DType::kF32);
  std::vector<ops::Taps> axes;
  Tensor is_outside = Full(o.c, DType::kBool, {}, 0);
  for (int a = 0; a < 2; ++a) {
    const Dim& extent = x.dim(2 + a);
    const Tensor positions =
        Unsqueeze(CropPositions(Narrow(boxes, 1, a, 1), Narrow(boxes, 1, 2 + a, 1), extent,
                                Counting(o.c, sizes[a]), Number(o.c, sizes[a])),
                  2 - a);
    is_outside = is_outside | (positions < 0) | (positions > extent - 1);
    axes.push_back(
        TapsAround(filter == Interpolation::kNearest ? RoundAway(positions) : positions, filter));
  }
  const Tensor samples = Sample(MoveAxis(x, 1, 3), AlongAxis(ImageIndices(indices, x), 0, 3), axes);
  const Tensor y = Where(Unsqueeze(is_outside, 3), o.Float("extrapolation_value", 0), samples);
  return Cast(layout.Out(MoveAxis(y, 3, 1)), type);
}

// The grid has the coordinates along its second axis, the innermost first, from -1 to 1.
Result GridSample(Op o) {
  ASSIGN_OR_RETURN(const Tensor x, o.OfRank(0, 4, 5));
  const int last = x.rank() - 1;
  ASSIGN_OR_RETURN(const Tensor grid, o.FloatsOfRank(1, x.rank(), x.rank()));
  const std::string layout = "NC" + SpatialLetters(last - 1);
  o.Choice<bool>("layout", {{layout, true}});
  return SampleGrid(x, MoveAxis(grid, 1, last), ReadFilter(o, Interpolation::kLinear),
                    o.Choice<ops::Border>("padding_mode", {{"zeros", ops::Border::kZeros},
                                                           {"border", ops::Border::kEdge},
                                                           {"reflection", ops::Border::kMirror}}),
                    o.Flag("align_corners", true));
}

Result AffineGrid(Op o) {
  ASSIGN_OR_RETURN(const Tensor given, o.FloatsOfRank(0, 3, 3));
  ASSIGN_OR_RETURN(const auto sizes, ReadList(o, "target_shape", 2, 2));
  const Tensor matrices = Conform(given, {given.dim(0), 2, 3}, "its matrices");
  const auto column = [&](int index) { return Unsqueeze(Narrow(matrices, 2, index, 1), 3); };
  const auto coordinate = [&](int axis) {
    return Cast(IotaAlong(o.c, {sizes[0], sizes[1]}, axis), given.dtype()) * 2 / (sizes[axis] - 1) -
           1;
  };
  return column(0) * coordinate(1) + column(1) * coordinate(0) + column(2);
}

constexpr OperatorRow kRows[] = {
    {"dyn.image.resize2d", Resize<2>, 2, 3},
    {"dyn.nn.upsampling", Upsample<2>, 3},
    {"dyn.nn.upsampling3d", Upsample<3>, 4},
    {"image.affine_grid", AffineGrid, 1},
    {"image.crop_and_resize", CropAndResize, 3},
    {"image.grid_sample", GridSample, 2},
    {"image.resize1d", Resize<1>, 1},
    {"image.resize2d", Resize<2>, 1},
    {"image.resize3d", Resize<3>, 1},
    {"nn.upsampling", Upsample<2>, 1},
    {"nn.upsampling3d", Upsample<3>, 1},
};

}  // namespace

absl::Span<const OperatorRow> ImageOperators() { return kRows; }

}  // namespace limber::relay
