// The vision. operators: pooling over regions, and making and choosing boxes.

#include <cmath>
#include <limits>

#include "compiler/ops/indexing.h"
#include "compiler/ops/routine.h"
#include "compiler/ops/sampling.h"
#include "compiler/ops/shape.h"
#include "compiler/relay/operators.h"
#include "compiler/relay/operators/layout.h"
#include "compiler/relay/operators/rounding.h"

namespace limber::relay {
namespace {

using ops::Concatenated;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct Regions {
  Layout layout;
  Tensor x;        // [batch, channels, height, width]
  Tensor images;   // The one that each region lies in.
  Tensor corners;  // [regions, 4]: left, top, right and bottom, in pixels.
  Dims bins;
};

absl::StatusOr<Regions> ReadRegions(Op o) {
  ASSIGN_OR_RETURN(const Layout layout, ReadImageLayout(o, 2));
  ASSIGN_OR_RETURN(const Tensor given, o.FloatsOfRank(1, 2, 2));
  ASSIGN_OR_RETURN(const auto bins, ReadList(o, "pooled_size", 2, 1));
  const Tensor x = layout.In(o[0]);
  const Tensor rows = Conform(given, {given.dim(0), 5}, "its regions");
  return Regions{layout,
                 x,
                 ImageIndices(SelectAt(rows, 1, 0), x),
                 Narrow(rows, 1, 1, 4) * o.Float("spatial_scale", 1),
                 {bins[0], bins[1]}};
}

Result RoiAlign(Op o) {
  ASSIGN_OR_RETURN(const Regions regions, ReadRegions(o));
  const ops::RegionSamples samples =
      PlaceRegionSamples(regions.corners, regions.x.dims(2, 4), regions.bins,
                         o.Int("sample_ratio", -1), /*at_least_a_pixel=*/true);
  const Tensor values =
      Sample(MoveAxis(regions.x, 1, 3), AlongAxis(regions.images, 0, 5), samples.axes);
  const Tensor is_used = Unsqueeze(samples.is_used, 5);
  const Tensor pooled =
      o.Choice<bool>("mode", {{"avg", false}, {"max", true}})
          ? Reduce(ScalarFn::kMax, Where(is_used, values, -kInfinity), {3, 4})
          : Sum(values, {3, 4}) / Cast(Unsqueeze(samples.count, 5), values.dtype());
  return regions.layout.Out(MoveAxis(DropAxes(pooled, {3, 4}), 3, 1));
}

// The largest pixel of each bin, or 0 if it has none. They are read as [region, row, column,
// pixel's row, pixel's column], and a bin that is smaller than others repeats its last.
Result RoiPool(Op o) {
  constexpr double kSlack = 1e-5;
  ASSIGN_OR_RETURN(const Regions regions, ReadRegions(o));
  Tensors at = {AlongAxis(regions.images, 0, 5)};
  Tensor is_empty = Full(o.c, DType::kBool, {}, 0);
  for (int a = 0; a < 2; ++a) {
    const Tensor first = AlongAxis(RoundAway(SelectAt(regions.corners, 1, 1 - a)), 0, 5);
    const Tensor last = AlongAxis(RoundAway(SelectAt(regions.corners, 1, 3 - a)), 0, 5);
    const Tensor bin_size = Maximum(last - first + 1, 1) / regions.bins[a];
    const Tensor bin = AlongAxis(Cast(Iota(o.c, regions.bins[a]), first.dtype()), 1 + a, 5);
    const auto pixel = [&](Tensor offset) {
      return Clip(Cast(first + offset, DType::kI64), 0, regions.x.dim(2 + a));
    };
    const Tensor begin = pixel(Floor(bin * bin_size + kSlack));
    const Tensor end = pixel(Ceil((bin + 1) * bin_size - kSlack));
    const Dim most = Max(ReadDim(Reduce(ScalarFn::kMax, end - begin, {0, 1 + a})), 1);
    at.push_back(Minimum(begin + AlongAxis(Iota(o.c, AsExtent(o.c, most)), 3 + a, 5), end - 1));
    is_empty = is_empty | (end <= begin);
  }
  const Tensor largest =
      Reduce(ScalarFn::kMax, GatherUnchecked(MoveAxis(regions.x, 1, 3), 0, at), {3, 4});
  return regions.layout.Out(
      MoveAxis(DropAxes(Where(Unsqueeze(is_empty, 5), 0, largest), {3, 4}), 3, 1));
}

Tensor Single(Tensor x, DType type) { return Cast(BroadcastTo(x, {1}), type); }

// Rows of (image, class, box), best first within a class. TVM drops a box whose overlap with a
// better one reaches the threshold, and the routine one that exceeds it.
Tensor ChooseBoxes(Tensor boxes, Tensor scores, const Dim& limit, Tensor overlap, Tensor least) {
  constexpr double kToTheFloatBelow = 1 - 0x1p-24;
  const Dim most = scores.dim(0) * scores.dim(1) * limit;
  const Tensor thresholds =
      ops::Concat({Single(overlap, DType::kF32) * kToTheFloatBelow, Single(least, DType::kF32)}, 0);
  const Tensors found = ops::CallRoutine(
      Routine::kSuppressOverlaps, {Cast(boxes, DType::kF32), Cast(scores, DType::kF32), thresholds},
      Concatenated({scores.dims(), {limit}}), {{DType::kI64, {most, 3}}, {DType::kI64, {1}}});
  return Narrow(found[0], 0, 0, Clamp(ReadDim(found[1]), 0, most));
}

// How many are true before each element of a row.
Tensor CountBefore(Tensor mask) {
  const Tensor ones = Cast(mask, DType::kI64);
  return SelectAt(Cumulative(ScalarFn::kAdd, Unsqueeze(ones, 2)), 2, 0) - ones;
}

// The results have room for every box of every class, and a count of those that are chosen.
Result SuppressInEachClass(Op o) {
  ASSIGN_OR_RETURN(const Tensor scores, o.FloatsOfRank(1, 3, 3));
  const Dims& dims = scores.dims();
  const Tensor boxes = Conform(o[0], {dims[0], dims[2], 4}, "its boxes");
  const Dim asked = ReadDim(o[2]);
  const Dim limit = Select(Less(0, asked), Min(asked, dims[2]), dims[2]);
  // No box is chosen unless the threshold for overlap is positive.
  const Tensor least = Where(Single(o[3], DType::kF32) > 0, Single(o[4], DType::kF32), kInfinity);
  const Tensor rows = ChooseBoxes(boxes, scores, AsExtent(o.c, limit), o[3], least);
  if (o.Choice<bool>("output_format", {{"onnx", true}, {"tensorflow", false}})) {
    return TupleOf(
        {Pad(rows, {0, 0}, {scores.size() - rows.dim(0), 0}, 0), FromDims(o.c, {rows.dim(0)})});
  }
  // Each image has its own rows of (class, box), with their scores.
  const Tensor is_own = IsEqual(Unsqueeze(Iota(o.c, dims[0]), 1), SelectAt(rows, 1, 0));
  const Tensor places = SelectAt(Sum(Where(is_own, CountBefore(is_own), 0), {0}), 0, 0);
  const Tensor slots = ops::Stack({SelectAt(rows, 1, 0), places}, 1);
  const Dims room = {dims[0], AsExtent(o.c, dims[1] * dims[2])};
  return TupleOf({ScatterNd(Full(o.c, DType::kI64, Concatenated({room, {2}}), 0), slots,
                            Narrow(rows, 1, 1, 2)),
                  ScatterNd(Full(o.c, scores.dtype(), room, 0), slots, GatherNd(scores, rows, 0)),
                  SelectAt(Sum(Cast(is_own, DType::kI64), {1}), 1, 0)});
}

// The remaining operators take or give [image, box, field], and mark what is dropped with -1.

absl::StatusOr<Tensor> ReadFields(Op o, const std::string& name, int64_t fallback, int count = 1) {
  const int64_t first = o.Int(name, fallback);
  if (first < 0 || first > kMaxExtent) return Invalid("has ", first, " as ", name);
  o.c.Require(LessEqual(first + count, o[0].dim(2)),
              Message::Of("has ", Dim(first), " as ", name, ", but its boxes have ", o[0].dim(2),
                          " fields"));
  return count == 1 ? SelectAt(o[0], 2, first) : Narrow(o[0], 2, first, count);
}

Tensor InOrder(Tensor x, Tensor order) {
  return GatherUnchecked(x, 0, {IotaAlong(x.composer(), order.dims(), 0), order});
}

Tensor Masked(Tensor x, Tensor is_kept) {
  return Where(x.rank() == 3 ? Unsqueeze(is_kept, 2) : is_kept, x, -1);
}

// Moves what is kept to the front of each image, in its order.
Tensor Compacted(Tensor x, Tensor is_kept) {
  return InOrder(Masked(x, is_kept), TopK(Cast(is_kept, DType::kI32), x.dim(1), 1, true).second);
}

Tensor CountKept(Tensor is_kept) { return Sum(Cast(is_kept, DType::kI32), {1}); }

Result GetValidCounts(Op o) {
  ASSIGN_OR_RETURN(const Tensor x, o.FloatsOfRank(0, 3, 3));
  ASSIGN_OR_RETURN(const Tensor scores, ReadFields(o, "score_index", 1));
  const double least = o.Float("score_threshold", 0);
  Tensor is_kept = o[1] ? scores > Single(o[1], x.dtype()) : scores > least;
  if (o.Int("id_index", 0) >= 0) {
    ASSIGN_OR_RETURN(const Tensor classes, ReadFields(o, "id_index", 0));
    is_kept = is_kept & (classes >= 0);
  }
  return TupleOf({SelectAt(CountKept(is_kept), 1, 0), Compacted(x, is_kept),
                  Compacted(Cast(IotaAlong(o.c, scores.dims(), 1), DType::kI32), is_kept)});
}

// Which of the candidates no earlier one hides. `order` is that of the boxes by score.
absl::StatusOr<Tensor> FindUnhidden(Op o, Tensor order, Tensor is_candidate) {
  ASSIGN_OR_RETURN(const Tensor corners, ReadFields(o, "coord_start", 2, 4));
  const Dims& dims = order.dims();
  Tensor is_member = Unsqueeze(is_candidate, 1);
  const bool ignores_classes = o.Flag("force_suppress");
  if (o.Int("id_index", 0) >= 0) {
    ASSIGN_OR_RETURN(const Tensor given, ReadFields(o, "id_index", 0));
    const Tensor classes = Where(is_candidate, InOrder(given, order), 0);
    o.c.RequireElements(Cast(classes < 0, DType::kI64).value(), 0, 1, [](const Message&) {
      return Message::Of("has a valid box with a negative class");
    });
    if (!ignores_classes) {
      const Tensor distinct = Unique(Reshape(classes, {classes.size()}), true).values;
      is_member = is_member & IsEqual(Unsqueeze(classes, 1), Unsqueeze(distinct, 1));
    }
  }
  const Tensor ranks = Where(is_member, Cast(dims[1] - Iota(o.c, dims[1]), DType::kF32), 0);
  const Tensor rows =
      ChooseBoxes(InOrder(corners, order), ranks, dims[1], o[4], Full(o.c, DType::kF32, {}, 0));
  return ScatterNd(Full(o.c, DType::kBool, dims, 0),
                   ops::Stack({SelectAt(rows, 1, 0), SelectAt(rows, 1, 2)}, 1),
                   Full(o.c, DType::kBool, {rows.dim(0)}, 1));
}

// The arguments are the boxes, how many are valid, their indices, a limit, and the overlap.
Result Suppress(Op o) {
  ASSIGN_OR_RETURN(const Tensor x, o.FloatsOfRank(0, 3, 3));
  ASSIGN_OR_RETURN(const Tensor scores, ReadFields(o, "score_index", 1));
  const Tensor positions = IotaAlong(o.c, scores.dims(), 1);
  const Tensor is_valid =
      positions < Unsqueeze(Cast(Conform(o[1], {x.dim(0)}, "its counts"), DType::kI64), 1);
  // Unless the threshold is positive, the valid boxes stay as they are.
  const Tensor suppresses = Single(o[4], DType::kF32) > 0;
  const Tensor order = Where(
      suppresses, TopK(Where(is_valid, scores, -kInfinity), x.dim(1), 1, true).second, positions);
  const int64_t top = o.Int("top_k", -1);
  const Tensor is_top = is_valid & (positions < (top > 0 ? top : kMaxExtent));
  // A box whose score is not positive neither hides nor is hidden, and does not count.
  const Tensor is_candidate = suppresses & is_top & (InOrder(scores, order) > 0);
  ASSIGN_OR_RETURN(const Tensor is_chosen, FindUnhidden(o, order, is_candidate));
  const Tensor limit = Single(o[3], DType::kI64);
  const Tensor has_room = (limit < 0) | (CountBefore(is_chosen) < limit);
  const Tensor is_kept =
      Where(suppresses, is_top & has_room & (is_chosen | ~is_candidate), is_valid);

  const bool compacts = o.Flag("invalid_to_bottom");
  if (o.Flag("return_indices", true)) {
    const Tensor indices = Cast(Conform(o[2], scores.dims(), "its indices"), DType::kI32);
    return TupleOf({Compacted(InOrder(indices, order), is_kept), CountKept(is_kept)});
  }
  const Tensor boxes = Masked(InOrder(x, order), is_kept);
  return compacts ? Compacted(boxes, SelectAt(boxes, 2, 0) >= 0) : boxes;
}

// [..., 2] centres and half sizes, as [..., 4] corners.
Tensor Corners(Tensor centres, Tensor halves, bool clips) {
  const Tensor corners = ops::Concat({centres - halves, centres + halves}, centres.rank() - 1);
  return clips ? Clip(corners, 0, 1) : corners;
}

// SSD's anchors, as fractions of the image. Each pixel has a square one of each size, and then one
// of the first size for each ratio but the first.
Result MultiboxPrior(Op o) {
  ASSIGN_OR_RETURN(const Tensor x, o.OfRank(0, 4, 4));
  const std::vector<double> sizes = o.Floats("sizes", {1});
  const std::vector<double> ratios = o.Floats("ratios", {1});
  const std::vector<double> steps = o.Floats("steps", {-1, -1});
  const std::vector<double> offsets = o.Floats("offsets", {0.5, 0.5});
  if (sizes.empty() || ratios.empty() || steps.size() != 2 || offsets.size() != 2)
    return Invalid("expects sizes, ratios, two steps and two offsets");
  Tensors halves;
  const auto add = [&](double size, double stretch) {
    const Tensor half = Full(o.c, DType::kF32, {}, size / 2);
    halves.push_back(ops::Stack({half * stretch * x.dim(2) / x.dim(3), half / stretch}, 0));
  };
  for (const double size : sizes) add(size, 1);
  for (size_t i = 1; i < ratios.size(); ++i) add(sizes[0], std::sqrt(ratios[i]));
  const auto centres = [&](int a) {
    const Tensor pixels =
        Cast(IotaAlong(o.c, {x.dim(2), x.dim(3), 1}, a), DType::kF32) + offsets[a];
    return steps[a] > 0 ? pixels * steps[a] : pixels / x.dim(2 + a);
  };
  return Reshape(Corners(ops::Stack({centres(1), centres(0)}, 3), Stack(halves, 0), o.Flag("clip")),
                 {1, AsExtent(o.c, x.dim(2) * x.dim(3) * Count(halves)), 4});
}

// From each anchor's scores and predicted changes to rows of (class, score, corners), and their
// count. Class 0 is the background.
Result MultiboxTransformLocations(Op o) {
  ASSIGN_OR_RETURN(const Tensor given, o.FloatsOfRank(0, 3, 3));
  const std::vector<double> variances = o.Floats("variances", {0.1, 0.1, 0.2, 0.2});
  if (variances.size() != 4) return Invalid("expects 4 variances, but has ", variances.size());
  const Dim& count = given.dim(2);
  const Tensor changes = Reshape(Conform(o[1], {given.dim(0), 4 * count}, "its predictions"),
                                 {given.dim(0), count, 4});
  const Tensor anchors = BroadcastTo(o[2], changes.dims());
  const auto change = [&](int first) {
    return ops::Stack({SelectAt(changes, 2, first) * variances[first],
                       SelectAt(changes, 2, first + 1) * variances[first + 1]},
                      2);
  };
  const Tensor size = Narrow(anchors, 2, 2, 2) - Narrow(anchors, 2, 0, 2);
  const Tensor corners = Corners(Narrow(anchors, 2, 0, 2) + (change(0) + 0.5) * size,
                                 Exp(change(2)) * size / 2, o.Flag("clip", true));

  const bool keeps_background = o.Flag("keep_background");
  const int skipped = keeps_background ? 0 : 1;
  const Tensor scores =
      MoveAxis(Narrow(given, 1, skipped, AsExtent(o.c, given.dim(1) - skipped)), 1, 2);
  const Tensor best = Reduce(ScalarFn::kMax, scores, {2});
  const Tensor is_sure = best >= o.Float("threshold", 0.01);
  const Tensor classes =
      Cast(Where(is_sure, ArgExtreme(ScalarFn::kMax, scores, 2), 0), best.dtype());
  const Tensor is_kept = SelectAt(is_sure, 2, 0) | keeps_background;
  return TupleOf({Compacted(ops::Concat({classes, best, corners}, 2), is_kept),
                  SelectAt(CountKept(is_kept), 1, 0)});
}

constexpr OperatorRow kRows[] = {
    {"vision.all_class_non_max_suppression", SuppressInEachClass, 5},
    {"vision.get_valid_counts", GetValidCounts, 1, 2},
    {"vision.multibox_prior", MultiboxPrior, 1},
    {"vision.multibox_transform_loc", MultiboxTransformLocations, 3},
    {"vision.non_max_suppression", Suppress, 5},
    {"vision.roi_align", RoiAlign, 2},
    {"vision.roi_pool", RoiPool, 2},
};

}  // namespace

absl::Span<const OperatorRow> DetectionOperators() { return kRows; }

}  // namespace limber::relay
