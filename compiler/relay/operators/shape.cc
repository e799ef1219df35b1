// Operators that make, reshape, join and slice tensors.

#include "compiler/ops/shape.h"

#include <algorithm>

#include "compiler/ops/axes.h"
#include "compiler/ops/indexing.h"
#include "compiler/relay/operators.h"

namespace limber::relay {
namespace {

using ops::Concatenated;
using ops::NormalizeAxes;

Dims ShapeFrom(Op o, int argument) {
  Dims dims = o.Integers(argument, "shape");
  for (Dim& dim : dims) dim = AsExtent(o.c, dim);
  return dims;
}

template <int kValue>
Result Filled(Op o) {
  ASSIGN_OR_RETURN(const DType type, o.ElementType("dtype", DType::kF32));
  return Full(o.c, type, ShapeFrom(o, 0), kValue);
}

Result FullOf(Op o) {
  ASSIGN_OR_RETURN(const DType type, o.ElementType("dtype", o.given_types[0]));
  return BroadcastTo(Cast(o[0], type), ShapeFrom(o, 1));
}

Result Broadcast(Op o) {
  ASSIGN_OR_RETURN(const DType type, o.ElementType("dtype", o.given_types[0]));
  if (type != o.given_types[0]) return Invalid("cannot change its argument's dtype");
  return BroadcastTo(o[0], ShapeFrom(o, 1));
}

Result InType(Op o, Tensor x) {
  ASSIGN_OR_RETURN(const DType type, o.ElementType("dtype", DType::kI32));
  return Cast(x, type);
}

Result Range(Op o) {
  o.Ignore({"start", "stop", "step"});  // They repeat the arguments.
  ASSIGN_OR_RETURN(const DType type, o.ElementType("dtype", o[0].dtype()));
  const DType wide = IsHalf(type) ? DType::kF32 : type;
  return Cast(Arange(Cast(o[0], wide), Cast(o[1], wide), Cast(o[2], wide)), type);
}

// Beside 0 and -1, -2 copies the remaining axes, -3 merges two, and -4 splits one into the next
// two. MXNet's variant reads them from the last axis to the first.
template <bool kBackwards>
Result ReshapeByCodes(Op o) {
  Dims given = o[0].dims();
  std::vector<int64_t> codes = o.Ints("newshape");
  if (kBackwards) {
    std::ranges::reverse(given);
    std::ranges::reverse(codes);
  }
  const Tensor x = Reshape(o[0], given);
  const bool zero_copies = !o.Flag("allowzero");
  Dims shape;
  int axis = 0;
  for (int i = 0; i < Count(codes); ++i, ++axis) {
    const int64_t code = codes[i];
    const bool copies = code == 0 && zero_copies;
    const int needs = code == -3 ? 2 : copies || code == -4 ? 1 : 0;
    if (code < -4 || (needs > 0 && axis + needs > x.rank()) ||
        (code == -4 && i + 2 >= Count(codes)))
      return Invalid("has a newshape that does not fit rank ", x.rank());
    if (code == -2) {
      for (; axis < x.rank(); ++axis) shape.push_back(x.dim(axis));
    } else if (code == -3) {
      shape.push_back(x.dim(axis) * x.dim(axis + 1));
      ++axis;
    } else if (code == -4) {
      for (const int part : {1, 2})
        shape.push_back(codes[i + part] == -1 ? FloorDiv(x.dim(axis), codes[i + 3 - part])
                                              : codes[i + part]);
      i += 2;
    } else {
      shape.push_back(copies ? x.dim(axis) : code);
    }
  }
  if (Count(shape) > kMaxRank) return Invalid("makes a rank over the limit of ", kMaxRank);
  if (kBackwards) std::ranges::reverse(shape);
  return ReshapeInferring(o[0], shape, false);
}

Result ReshapeToSizes(Op o) {
  return ReshapeInferring(o[0], o.Integers(1, "newshape"), !o.Flag("allowzero"));
}

// The axes from `side`_begin up to `side`_end, which count from the end if they are negative.
absl::StatusOr<std::pair<int, int>> ReadAxisRange(Op o, const std::string& side, int rank) {
  int64_t begin = o.Int(side + "_begin", 0);
  int64_t end = o.Int(side + "_end", rank);
  if (begin < 0) begin += rank;
  if (end < 0) end += rank;
  if (begin < 0 || begin > end || end > rank)
    return Invalid("has a ", side, "_begin and a ", side, "_end that do not fit rank ", rank);
  return std::pair<int, int>(begin, end);
}

Result ReshapeLike(Op o) {
  ASSIGN_OR_RETURN(const auto replaced, ReadAxisRange(o, "lhs", o[0].rank()));
  ASSIGN_OR_RETURN(const auto copied, ReadAxisRange(o, "rhs", o[1].rank()));
  return ReshapeInferring(
      o[0],
      Concatenated({o[0].dims(0, replaced.first), o[1].dims(copied.first, copied.second),
                    o[0].dims(replaced.second, o[0].rank())}),
      false);
}

Result ExpandDims(Op o) {
  const Tensor x = o[0];
  const int64_t count = o.Int("num_newaxis", 1);
  if (count < 0 || count > kMaxRank) return Invalid("cannot add ", count, " axes");
  const Dims is_place = AxisFlags(o.c, {o[1] ? ReadDim(o[1]) : o.Int("axis", 0)}, x.rank() + 1);
  Dims dims(x.rank() + count, 1);
  for (int place = 0; place <= x.rank(); ++place) {
    for (int axis = 0; axis < x.rank(); ++axis) {
      Dim& dim = dims[axis < place ? axis : axis + count];
      dim = o.c.Abbreviate(Select(is_place[place], x.dim(axis), dim));
    }
  }
  return Reshape(x, dims);
}

Result SqueezeAxes(Op o) {
  Tensor x = o[0];
  const Dims listed = o.Integers(1, "axis");
  const std::optional<std::vector<int64_t>> given = AsConstants(listed);
  if (!given) {
    if (Count(listed) > x.rank()) return Invalid("has more axes to remove than rank ", x.rank());
    const Dims flags = AxisFlags(o.c, listed, x.rank());
    return ReshapeInferring(x, ops::WithoutFlagged(x.dims(), flags, x.rank() - Count(listed)),
                            false);
  }
  ASSIGN_OR_RETURN(const Axes axes, NormalizeAxes(*given, x.rank()));
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    if (o[1] || o.Has("axis") ? std::ranges::count(axes, axis) != 0 : x.dim(axis) == 1)
      x = Squeeze(x, axis);
  }
  return x;
}

Result TransposeAxes(Op o) {
  ASSIGN_OR_RETURN(Axes order, NormalizeAxes(o.Ints("axes"), o[0].rank()));
  for (int axis = order.empty() ? o[0].rank() : 0; axis-- > 0;) order.push_back(axis);
  ASSIGN_OR_RETURN(const Tensor x, o.OfRank(0, Count(order), Count(order)));
  return Transpose(x, order);
}

template <bool kStacks>
Result Join(Op o) {
  ASSIGN_OR_RETURN(const int axis, o.Axis(0, o[0].rank() + kStacks));
  return (kStacks ? ops::Stack : ops::Concat)(o.arguments, axis);
}

Result SplitAxis(Op o) {
  ASSIGN_OR_RETURN(const int axis, o.Axis(0, o[0].rank()));
  const Dim& extent = o[0].dim(axis);
  if (!o.HasList("indices_or_sections")) {
    const int64_t count = o.Int("indices_or_sections", 0);
    if (count < 1 || count > 4096)
      return Invalid("expects indices_or_sections as a list, or as a count up to 4096");
    return TupleOf(Split(o[0], axis, Dims(count, FloorDiv(extent, count))));
  }
  Dims lengths;
  Dim start;
  for (const int64_t cut : o.Ints("indices_or_sections"))
    lengths.push_back(cut - std::exchange(start, cut));
  lengths.push_back(extent - start);
  return TupleOf(Split(o[0], axis, lengths));
}

Result StridedSlice(Op o) {
  const Tensor x = o[0];
  const Dims begin = o.Integers(1, "begin");
  const Dims end = o.Integers(2, "end");
  const Dims strides = o.Integers(3, "strides");
  ASSIGN_OR_RETURN(Axes axes, NormalizeAxes(o.Ints("axes"), x.rank()));
  if (axes.empty()) axes = ops::AxisRange(0, x.rank());
  if (std::max(begin.size(), end.size()) > axes.size()) return Invalid("has more bounds than axes");
  const bool gives_sizes = o.Choice<bool>("slice_mode", {{"end", false}, {"size", true}});
  std::vector<ops::SliceRange> ranges(x.rank());
  for (size_t i = 0; i < axes.size(); ++i) {
    ops::SliceRange& range = ranges[axes[i]];
    if (i < strides.size() && !gives_sizes) range.step = strides[i];
    range.start = i < begin.size() ? begin[i] : Select(Less(range.step, 0), -1, 0);
    range.end = i < end.size() ? end[i] : Select(Less(range.step, 0), INT64_MIN, INT64_MAX);
    if (gives_sizes && i < end.size())
      range.end =
          Select(Less(end[i], 0), INT64_MAX,
                 Select(Less(range.start, 0), range.start + x.dim(axes[i]), range.start) + end[i]);
  }
  return Slice(x, ranges);
}

Result SliceLike(Op o) {
  const int shared = std::min(o[0].rank(), o[1].rank());
  ASSIGN_OR_RETURN(const Axes axes, NormalizeAxes(o.Ints("axes"), o[0].rank()));
  Tensor x = o[0];
  for (const int axis : axes.empty() ? ops::AxisRange(0, shared) : axes) {
    if (axis >= shared) return Invalid("has the axis ", axis, ", which its second argument lacks");
    o.c.Require(LessEqual(o[1].dim(axis), x.dim(axis)),
                Message::Of("cannot take ", o[1].dim(axis), " elements from an axis of size ",
                            x.dim(axis)));
    x = Narrow(x, axis, 0, o[1].dim(axis));
  }
  return x;
}

Result TileBy(Op o) {
  Dims repeats = o.Integers(1, "reps");
  repeats.insert(repeats.begin(), std::max(o[0].rank() - Count(repeats), 0), 1);
  return Tile(Reshape(o[0], Concatenated({Dims(repeats.size() - o[0].rank(), 1), o[0].dims()})),
              repeats);
}

Result Repeat(Op o) {
  ASSIGN_OR_RETURN(const int axis, o.Axis(0, o[0].rank()));
  const Dim times = AsExtent(o.c, o.Int("repeats", 1));
  return ViewAlong(o[0], axis, o[0].dim(axis) * times,
                   [&](const Dim& i) { return FloorDiv(i, times); });
}

Result Reverse(Op o) {
  ASSIGN_OR_RETURN(const int axis, o.Axis(0, o[0].rank()));
  return Flip(o[0], axis);
}

Result Meshgrid(Op o) {
  const bool swaps = o.Choice<bool>("indexing", {{"ij", false}, {"xy", true}}) && o[1];
  const auto axis_of = [&](int argument) {
    return swaps && argument < 2 ? 1 - argument : argument;
  };
  Dims dims(o.arguments.size());
  for (int i = 0; o[i]; ++i) {
    ASSIGN_OR_RETURN(const Tensor line, o.OfRank(i, 0, 1));
    dims[axis_of(i)] = line.size();
  }
  Tensors grids;
  for (int i = 0; o[i]; ++i)
    grids.push_back(BroadcastTo(AlongAxis(o[i], axis_of(i), Count(dims)), dims));
  return TupleOf(grids);
}

constexpr OperatorRow kRows[] = {
    {"arange", Range, 3},
    {"broadcast_to", Broadcast, 1},
    {"broadcast_to_like", [](Op o) -> Result { return BroadcastTo(o[0], o[1].dims()); }, 2},
    {"concatenate", Join<false>, 1, kManyArguments},
    {"contrib_reverse_reshape", ReshapeByCodes<true>, 1},
    {"dyn.broadcast_to", Broadcast, 2},
    {"dyn.expand_dims", ExpandDims, 2},
    {"dyn.full", FullOf, 2},
    {"dyn.ones", Filled<1>, 1},
    {"dyn.reshape", ReshapeToSizes, 2},
    {"dyn.squeeze", SqueezeAxes, 2},
    {"dyn.strided_slice", StridedSlice, 4},
    {"dyn.tile", TileBy, 2},
    {"dyn.zeros", Filled<0>, 1},
    {"expand_dims", ExpandDims, 1},
    {"full", FullOf, 1},
    {"full_like", [](Op o) -> Result { return BroadcastTo(Cast(o[1], o[0].dtype()), o[0].dims()); },
     2},
    {"meshgrid", Meshgrid, 1, kMaxRank},
    {"ndarray_size", [](Op o) { return InType(o, FromDim(o.c, o[0].size())); }, 1},
    {"ones", Filled<1>, 0},
    {"ones_like", [](Op o) -> Result { return Full(o.c, o[0].dtype(), o[0].dims(), 1); }, 1},
    {"repeat", Repeat, 1},
    {"reshape", ReshapeByCodes<false>, 1},
    {"reshape_like", ReshapeLike, 2},
    {"reverse", Reverse, 1},
    {"shape_of", [](Op o) { return InType(o, FromDims(o.c, o[0].dims())); }, 1},
    {"slice_like", SliceLike, 2},
    {"split", SplitAxis, 1},
    {"squeeze", SqueezeAxes, 1},
    {"stack", Join<true>, 1, kManyArguments},
    {"strided_slice", StridedSlice, 1},
    {"tile", TileBy, 1},
    {"transpose", TransposeAxes, 1},
    {"zeros", Filled<0>, 0},
    {"zeros_like", [](Op o) -> Result { return Full(o.c, o[0].dtype(), o[0].dims(), 0); }, 1},
};

}  // namespace

absl::Span<const OperatorRow> ShapeOperators() { return kRows; }

}  // namespace limber::relay
