#include "compiler/ops/shape.h"

#include <algorithm>

#include "compiler/onnx/op_table.h"
#include "compiler/ops/concat.h"
#include "ir/analysis.h"
#include "support/text.h"

namespace limber::onnx {
namespace {

using ops::AxisFlags;
using ops::Concatenated;

// `result`, which has an entry for each axis, with `values` in place of those that `axes` names.
Dims SpreadOverAxes(ops::Composer& c, const std::optional<Dims>& axes, const Dims& values,
                    Dims result) {
  const int rank = Count(result);
  if (axes) AxisFlags(c, *axes, rank);
  c.Require(
      axes ? axes->size() == values.size() : Count(values) <= rank,
      Message::Of("has ", Count(values), " values for its ", axes ? Count(*axes) : rank, " axes"));
  for (int i = 0; i < Count(values) && !c.failed(); ++i) {
    const Dim axis = axes ? FloorMod((*axes)[i], rank) : i;
    for (int a = 0; a < rank; ++a)
      result[a] = c.Abbreviate(Select(Equal(axis, a), values[i], result[a]));
  }
  return result;
}

absl::Status Reshape(Node& n) {
  if (!n.Has("shape") && !n.HasInput(1)) return Invalid("lacks its shape");
  const Dims shape = *n.DimsFrom("shape", 1);
  if (Count(shape) > kMaxRank)
    return Unsupported("makes a tensor of rank ", shape.size(), ", over the limit of ", kMaxRank);
  return n.Give(ReshapeInferring(n[0], shape, n.Int("allowzero", 0) == 0));
}

absl::Status Flatten(Node& n) {
  const Tensor x = n[0];
  ASSIGN_OR_RETURN(const int axis, n.Int("axis", 1) == x.rank() ? x.rank() : n.Axis(1, x.rank()));
  return n.Give(ops::Reshape(x, {Product(x.dims(0, axis)), Product(x.dims(axis, x.rank()))}));
}

// The rank depends on how many extents are 1, so there is a version for each count.
absl::Status SqueezeAllOnes(Node& n) {
  ops::Composer& c = n.composer();
  const Tensor x = n[0];
  Dims flags;
  Dims uncertain;
  Dim ones;
  for (const Dim& extent : x.dims()) {
    flags.push_back(Equal(extent, 1));
    if (flags.back().is_constant()) continue;
    ones = ones + flags.back();
    uncertain.push_back(extent);
  }
  int count = 0;
  for (; count < Count(uncertain); ++count) {
    const std::optional<bool> chosen = n.Choose(Equal(ones, count));
    if (!chosen) {
      c.Warn(absl::StrCat(
          c.context().subject, " has no axes, so it also removes any of ",
          Message::Of(uncertain).ToString(),
          " that happens to be 1\n  hint: name the axis when you export, as in squeeze(1)"));
      return absl::OkStatus();
    }
    if (*chosen) break;
  }
  const int rank = x.rank() - static_cast<int>(std::ranges::count(flags, 1)) - count;
  if (count == 0 || count == Count(uncertain))
    std::ranges::replace_if(flags, [](const Dim& flag) { return !flag.is_constant(); }, count != 0);
  if (count > 0) {
    n.Explain(Message::Of(", which has no axes and removed every axis of size 1 from ", x.dims(),
                          c.ExplainExtents(uncertain),
                          "\n  hint: name the axis when you export, as in squeeze(1)"));
  }
  return n.Give(ops::Reshape(x, ops::WithoutFlagged(x.dims(), flags, rank)));
}

absl::Status Squeeze(Node& n) {
  const std::optional<Dims> axes = n.DimsFrom("axes", 1);
  // An empty attribute is as good as none, but an empty input names no axis.
  if (!axes || (axes->empty() && !n.HasInput(1))) return SqueezeAllOnes(n);
  Tensor x = n[0];
  if (const std::optional<std::vector<int64_t>> known = AsConstants(*axes)) {
    ASSIGN_OR_RETURN(Axes normal, NormalizeAxes(*known, x.rank()));
    std::ranges::sort(normal, std::greater());
    for (const int axis : normal) x = ops::Squeeze(x, axis);
    return n.Give(x);
  }
  if (Count(*axes) > x.rank()) return Invalid("has more axes than its input");
  const Dims flags = AxisFlags(n.composer(), *axes, x.rank());
  for (int axis = 0; axis < x.rank(); ++axis) {
    n.composer().Require(
        Or(Not(flags[axis]), Equal(x.dim(axis), 1)),
        Message::Of("cannot remove axis ", axis, ", which has size ", x.dim(axis), " and not 1"));
  }
  return n.Give(ops::Reshape(x, ops::WithoutFlagged(x.dims(), flags, x.rank() - Count(*axes))));
}

absl::Status Unsqueeze(Node& n) {
  const Tensor x = n[0];
  if (!n.Has("axes") && !n.HasInput(1)) return Invalid("lacks its axes");
  const Dims axes = *n.DimsFrom("axes", 1);
  const int rank = x.rank() + Count(axes);
  if (rank > kMaxRank)
    return Unsupported("makes a tensor of rank ", rank, ", over the limit of ", kMaxRank);
  const Dims is_new = AxisFlags(n.composer(), axes, rank);
  Dims dims(rank, 1);
  Dim source;
  for (int axis = 0; axis < rank; ++axis) {
    for (int from = 0; from < x.rank(); ++from)
      dims[axis] = Select(And(Not(is_new[axis]), Equal(source, from)), x.dim(from), dims[axis]);
    dims[axis] = n.composer().Abbreviate(dims[axis]);
    source = source + Not(is_new[axis]);
  }
  return n.Give(ops::Reshape(x, dims));
}

absl::Status Transpose(Node& n) {
  std::vector<int64_t> reversed(n[0].rank());
  for (int axis = 0; axis < Count(reversed); ++axis) reversed[axis] = Count(reversed) - 1 - axis;
  const std::vector<int64_t> order = n.Ints("perm", reversed);
  ASSIGN_OR_RETURN(const Tensor x, n.InputOfRank(0, Count(order), Count(order)));
  ASSIGN_OR_RETURN(const Axes axes, NormalizeAxes(order, x.rank()));
  return n.Give(ops::Transpose(x, axes));
}

absl::Status Expand(Node& n) {
  Dims shape = ReadDims(n[1]);
  for (Dim& dim : shape) dim = AsExtent(n.composer(), dim);
  return n.Give(BroadcastTo(n[0], BroadcastDims(n.composer(), n[0].dims(), shape)));
}

absl::Status Concat(Node& n) { return n.Give(ConcatSkippingEmpty(n.Inputs(), n.Int("axis", 1))); }

// There may be more than can be read at once. In opset 1 they had the type of the data.
Dims ReadLengths(const Node& n) {
  const int count = n.num_outputs();
  const Tensor given = n.opset() < 2 ? Cast(n[1], DType::kI64) : n[1];
  const Tensor all = Conform(given, {count}, "its lengths, one for each output,");
  Dims lengths;
  for (int start = 0; start < count; start += ir::kMaxDimElements) {
    const Tensor some = Narrow(all, 0, start, std::min(count - start, ir::kMaxDimElements));
    std::ranges::copy(ReadDims(some), std::back_inserter(lengths));
  }
  return lengths;
}

absl::Status Split(Node& n) {
  ASSIGN_OR_RETURN(const int axis, n.Axis(0, n[0].rank()));
  if (const int64_t parts = n.Int("num_outputs", n.num_outputs()); parts != n.num_outputs())
    return Invalid("has num_outputs = ", parts, ", but ", n.num_outputs(), " outputs");
  const std::vector<int64_t> listed = n.Ints("split");
  Dims lengths =
      n.HasInput(1) && n[1].size() != 0 ? ReadLengths(n) : Dims(listed.begin(), listed.end());
  if (!listed.empty() && Count(listed) != n.num_outputs())
    return Invalid("has ", Plural(listed.size(), "length"), ", but ",
                   Plural(n.num_outputs(), "output"));
  if (lengths.empty()) {
    const Dim& extent = n[0].dim(axis);
    const Dim part = CeilDiv(extent, n.num_outputs());
    for (int i = 0; i < n.num_outputs(); ++i)
      lengths.push_back(n.opset() >= 18 ? Clamp(extent - i * part, 0, part) : part);
  }
  return n.Give(ops::Split(n[0], axis, lengths));
}

absl::Status Slice(Node& n) {
  ops::Composer& c = n.composer();
  const int rank = n[0].rank();
  const std::optional<Dims> starts = n.DimsFrom("starts", 1);
  const std::optional<Dims> ends = n.DimsFrom("ends", 2);
  if (!starts || !ends) return Invalid("lacks its starts or ends");
  const Dims strides = n.DimsFrom("steps", 4).value_or(Dims(starts->size(), 1));
  if (ends->size() != starts->size() || strides.size() != starts->size()) {
    return Invalid("has ", Plural(starts->size(), "start"), ", ", Plural(ends->size(), "end"),
                   " and ", Plural(strides.size(), "step"));
  }
  const std::optional<Dims> axes = n.DimsFrom("axes", 3);
  const Dims first = SpreadOverAxes(c, axes, *starts, Dims(rank));
  const Dims last = SpreadOverAxes(c, axes, *ends, Dims(rank, INT64_MAX));
  const Dims steps = SpreadOverAxes(c, axes, strides, Dims(rank, 1));
  std::vector<ops::SliceRange> ranges(rank);
  for (int axis = 0; axis < rank; ++axis) ranges[axis] = {first[axis], last[axis], steps[axis]};
  return n.Give(ops::Slice(n[0], ranges));
}

// Before opset 6, it took one count and its axis, which could be floats.
absl::Status TileAlongAxis(Node& n) {
  ASSIGN_OR_RETURN(const Tensor axis, n.TensorAt(2));
  return n.Give(
      ops::Tile(n[0], SpreadOverAxes(n.composer(), Dims{ReadDim(Cast(axis, DType::kI64))},
                                     {ReadDim(Cast(n[1], DType::kI64))}, Dims(n[0].rank(), 1))));
}

absl::Status Tile(Node& n) {
  if (n.opset() < 6) return TileAlongAxis(n);
  const Dims repeats = ReadDims(n[1]);
  ASSIGN_OR_RETURN(const Tensor x, n.InputOfRank(0, Count(repeats), Count(repeats)));
  return n.Give(ops::Tile(x, repeats));
}

absl::Status Pad(Node& n) {
  ops::Composer& c = n.composer();
  ASSIGN_OR_RETURN(const int mode, n.Choice("mode", {"constant", "reflect", "edge", "wrap"}));
  const Dims pads = n.DimsFrom(n.opset() < 2 ? "paddings" : "pads", 1).value_or(Dims());
  const std::optional<Dims> axes = n.DimsFrom("axes", 3);
  const int count = axes ? Count(*axes) : n[0].rank();
  if (Count(pads) != 2 * count) return Invalid("needs ", 2 * count, " pads, but has ", pads.size());
  const Dims before =
      SpreadOverAxes(c, axes, {pads.begin(), pads.begin() + count}, Dims(n[0].rank()));
  const Dims after = SpreadOverAxes(c, axes, {pads.begin() + count, pads.end()}, Dims(n[0].rank()));
  const ops::Argument fill =
      n.HasInput(2) && n[2].size() != 0 ? ops::Argument(n[2]) : n.Float("value", 0);
  return n.Give(ops::Pad(n[0], before, after, fill, static_cast<ops::PadMode>(mode)));
}

absl::Status CenterCropPad(Node& n) {
  ops::Composer& c = n.composer();
  const Tensor x = n[0];
  const std::optional<Dims> axes = n.DimsFrom("axes", 2);
  Dims shape = ReadDims(n[1]);
  if (!axes && Count(shape) != x.rank())
    return Invalid("needs a size for each of ", Plural(x.rank(), "dimension"), ", but has ",
                   shape.size());
  for (Dim& size : shape) size = AsExtent(c, size);
  const Dims wanted = SpreadOverAxes(c, axes, shape, x.dims());
  Dims before;
  Dims after;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Dim growth = wanted[axis] - x.dim(axis);
    before.push_back(TruncDiv(growth, 2));
    after.push_back(growth - before.back());
  }
  return n.Give(ops::Pad(x, before, after, 0));
}

absl::Status Trilu(Node& n) {
  ASSIGN_OR_RETURN(const Tensor x, n.InputOfRank(0, 2));
  const Dims matrix = x.dims(x.rank() - 2, x.rank());
  const Tensor above = IotaAlong(n.composer(), matrix, 1) - IotaAlong(n.composer(), matrix, 0);
  const Dim k = n.HasInput(1) ? ReadDim(n[1]) : 0;
  return n.Give(Where(n.Int("upper", 1) ? above >= k : above <= k, x, 0));
}

absl::StatusOr<int64_t> BlockSize(const Node& n) {
  const int64_t size = n.Int("blocksize", 0);
  if (size < 1 || size > 1 << 15) return Invalid("has the block size ", size);
  return size;
}

absl::Status DepthToSpace(Node& n) {
  ASSIGN_OR_RETURN(const Tensor x, n.InputOfRank(0, 4, 4));
  ASSIGN_OR_RETURN(const int64_t b, BlockSize(n));
  ASSIGN_OR_RETURN(const int channels_first, n.Choice("mode", {"DCR", "CRD"}));
  const Dim depth = FloorDiv(x.dim(1), b * b);
  n.composer().Require(Equal(depth * b * b, x.dim(1)),
                       Message::Of("cannot divide ", x.dim(1), " channels into blocks of ", b * b));
  const Tensor blocks =
      View(x, {x.dim(0), depth, x.dim(2), b, x.dim(3), b}, [&](const Dims& i) -> Dims {
        const Dim within = i[3] * b + i[5];
        return {i[0], channels_first ? i[1] * b * b + within : within * depth + i[1], i[2], i[4]};
      });
  return n.Give(ops::Reshape(blocks, {x.dim(0), depth, x.dim(2) * b, x.dim(3) * b}));
}

absl::Status SpaceToDepth(Node& n) {
  ASSIGN_OR_RETURN(const Tensor x, n.InputOfRank(0, 4, 4));
  ASSIGN_OR_RETURN(const int64_t b, BlockSize(n));
  const Dims grid = {FloorDiv(x.dim(2), b), FloorDiv(x.dim(3), b)};
  n.composer().Require(And(Equal(grid[0] * b, x.dim(2)), Equal(grid[1] * b, x.dim(3))),
                       Message::Of("cannot divide ", x.dims(2, 4), " into blocks of ", b));
  Tensor blocks =
      View(x, Concatenated({{x.dim(0), b, b, x.dim(1)}, grid}),
           [&](const Dims& i) -> Dims { return {i[0], i[3], i[4] * b + i[1], i[5] * b + i[2]}; });
  ASSIGN_OR_RETURN(const int channels_first, n.Choice("mode", {"DCR", "CRD"}));
  if (channels_first) blocks = MoveAxis(blocks, 3, 1);
  return n.Give(ops::Reshape(blocks, Concatenated({{x.dim(0), x.dim(1) * b * b}, grid})));
}

constexpr OpRow kRows[] = {
    {"CenterCropPad", CenterCropPad, 2, Takes::kTensors},
    {"Concat", Concat, 1, Takes::kTensors},
    {"DepthToSpace", DepthToSpace, 1, Takes::kTensors},
    {"Expand", Expand, 2, Takes::kTensors},
    {"Flatten", Flatten, 1, Takes::kTensors},
    {"Pad", Pad, 1, Takes::kTensors},
    {"Reshape", Reshape, 1, Takes::kTensors},
    {"Slice", Slice, 1, Takes::kTensors},
    {"SpaceToDepth", SpaceToDepth, 1, Takes::kTensors},
    {"Split", Split, 1, Takes::kTensors},
    {"Squeeze", Squeeze, 1, Takes::kTensors},
    {"Tile", Tile, 2, Takes::kTensors},
    {"Transpose", Transpose, 1, Takes::kTensors},
    {"Trilu", Trilu, 1, Takes::kTensors},
    {"Unsqueeze", Unsqueeze, 1, Takes::kTensors},
};

}  // namespace

OpFamily ShapeOps() { return {"Rearranging", kRows}; }

}  // namespace limber::onnx
