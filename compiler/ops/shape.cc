#include "compiler/ops/shape.h"

#include <algorithm>

#include "ir/core/limits.h"
#include "ir/layout_rules.h"

namespace limber::ops {
namespace {

Dims Replaced(Dims dims, int axis, const Dim& dim) {
  dims[axis] = dim;
  return dims;
}

Dims Erased(Dims dims, int axis) {
  dims.erase(dims.begin() + axis);
  return dims;
}

Dims Inserted(Dims dims, int axis, const Dim& dim) {
  dims.insert(dims.begin() + axis, dim);
  return dims;
}

// Resolves the zeros that copy an extent. A size that comes from the tensor's own shape is taken
// as it stands, which keeps it comparable, when its being 0 could only make the reshape fail.
void ResolveZeros(Tensor x, Dims& shape) {
  Composer& c = x.composer();
  const bool infers =
      std::ranges::any_of(shape, [](const Dim& size) { return Equal(size, -1) != 0; });
  for (int axis = 0; axis < std::min(Count(shape), x.rank()); ++axis) {
    Dim& size = shape[axis];
    if (!infers && !size.is_constant() && size != x.dim(axis) && DivideExactly(x.size(), size)) {
      c.Require(Or(NotEqual(size, 0), Equal(x.dim(axis), 0)),
                Message::Of("has a 0 in its shape, which stands for the input's ", x.dim(axis),
                            " on axis ", axis, "\n  hint: set allowzero=1 to mean an empty axis"));
    } else {
      size = Select(Equal(size, 0), x.dim(axis), size);
    }
  }
}

// The coordinate that `position`, which may lie outside the axis, takes its element from.
Dim PaddedCoordinate(PadMode mode, const Dim& position, const Dim& extent, bool within_one_length) {
  if (mode == PadMode::kEdge) return Clamp(position, 0, extent - 1);
  if (mode == PadMode::kWrap) return FloorMod(position, extent);
  const Dim period = 2 * extent - 2;
  const Dim folded = within_one_length ? Max(position, -position) : FloorMod(position, period);
  return Min(folded, period - folded);
}

}  // namespace

Tensor View(Tensor x, Dims dims, absl::FunctionRef<Dims(Dims)> source) {
  Dims coordinates = source(ir::ViewIndices(Count(dims)));
  return x.With(x.composer().View(x.value(), std::move(dims), std::move(coordinates)));
}

Tensor ViewAlong(Tensor x, int axis, const Dim& extent, absl::FunctionRef<Dim(const Dim&)> source) {
  return View(x, Replaced(x.dims(), axis, extent),
              [&](const Dims& i) { return Replaced(i, axis, source(i[axis])); });
}

Tensor Narrow(Tensor x, int axis, const Dim& start, const Dim& length) {
  return ViewAlong(x, axis, length, [&](const Dim& i) { return start + i; });
}

Tensor SelectAt(Tensor x, int axis, const Dim& index) {
  return View(x, Erased(x.dims(), axis), [&](const Dims& i) { return Inserted(i, axis, index); });
}

Tensor Reshape(Tensor x, Dims dims) {
  return x.With(x.composer().Reshape(x.value(), std::move(dims)));
}

Tensor Transpose(Tensor x, const std::vector<int>& order) {
  Dims dims;
  for (const int axis : order) dims.push_back(x.dim(axis));
  return View(x, dims, [&](const Dims& i) {
    Dims source(i.size());
    for (int axis = 0; axis < Count(i); ++axis) source[order[axis]] = i[axis];
    return source;
  });
}

Tensor MoveAxis(Tensor x, int from, int to) {
  return from == to ? x : x.With(x.composer().MoveAxis(x.value(), from, to));
}

Tensor Transposed(Tensor x) { return MoveAxis(x, x.rank() - 1, x.rank() - 2); }

Tensor Flip(Tensor x, int axis) {
  return ViewAlong(x, axis, x.dim(axis), [&](const Dim& i) { return x.dim(axis) - 1 - i; });
}

Tensor Unsqueeze(Tensor x, int axis) {
  return View(x, Inserted(x.dims(), axis, 1), [&](const Dims& i) { return Erased(i, axis); });
}

Tensor Squeeze(Tensor x, int axis) {
  x.composer().Require(
      Equal(x.dim(axis), 1),
      Message::Of("cannot remove axis ", axis, ", which has size ", x.dim(axis), " and not 1"));
  return SelectAt(x, axis, 0);
}

Tensor AlongAxis(Tensor vector, int axis, int rank) {
  return Reshape(vector, Replaced(Dims(rank, 1), axis, vector.size()));
}

Tensor Conform(Tensor x, const Dims& dims, absl::string_view what) {
  Composer& c = x.composer();
  if (x.dims() == dims) return x;
  const Message complaint =
      Message::Of("needs ", what, " to have the shape ", dims, ", but it has ", x.dims());
  if (x.rank() != Count(dims)) {
    c.Fail(complaint);
    return x.With(c.Undefined({x.dtype(), dims}));
  }
  for (int axis = 0; axis < x.rank(); ++axis) c.Require(Equal(x.dim(axis), dims[axis]), complaint);
  return View(x, dims, [](Dims i) { return i; });
}

Tensor ReshapeInferring(Tensor x, Dims shape, bool zero_copies) {
  Composer& c = x.composer();
  const Message complaint = Message::Of("cannot reshape ", x.dims(), " to ", shape);
  if (zero_copies) ResolveZeros(x, shape);
  Dims is_inferred;
  Dim num_inferred;
  for (Dim& size : shape) {
    is_inferred.push_back(Equal(size, -1));
    num_inferred = num_inferred + is_inferred.back();
    size = AsExtent(c, Select(is_inferred.back(), 1, size));
  }
  c.Require(LessEqual(num_inferred, 1), complaint);
  const Dim known = Product(shape);
  const std::optional<Dim> exact = DivideExactly(x.size(), known);
  const Dim rest = c.Abbreviate(exact ? *exact : FloorDiv(x.size(), known));
  c.Require(Select(Less(0, num_inferred), Equal(rest * known, x.size()), Equal(known, x.size())),
            complaint);
  for (int axis = 0; axis < Count(shape); ++axis)
    shape[axis] = c.Abbreviate(Select(is_inferred[axis], rest, shape[axis]));
  return Reshape(x, std::move(shape));
}

Tensor Slice(Tensor x, const std::vector<SliceRange>& ranges) {
  Composer& c = x.composer();
  Dims dims;
  Dims coordinates;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Dim& extent = x.dim(axis);
    c.Require(NotEqual(ranges[axis].step, 0), Message::Of("has a step of 0"));
    const Dim step = Clamp(ranges[axis].step, -kMaxExtent, kMaxExtent);
    const Dim backwards = Less(step, 0);
    const auto position = [&](const Dim& index, const Dim& low) {
      Dim high = extent - backwards;
      // A constant this large means the end, whatever formula gives the extent.
      if (index.is_constant() && index.constant() >= kMaxExtent) return high;
      return c.Abbreviate(Clamp(Select(Less(index, 0), index + extent, index), low, high));
    };
    const Dim start = position(ranges[axis].start, 0);
    const Dim end = position(ranges[axis].end, -backwards);
    const Dim distance = Max(Select(backwards, start - end, end - start), 0);
    const bool is_whole = start == 0 && end == extent && step == 1;
    dims.push_back(is_whole ? extent : c.Abbreviate(Max(CeilDiv(distance, Max(step, -step)), 0)));
    coordinates.push_back(start + step * ir::ViewIndex(axis));
  }
  return x.With(c.View(x.value(), dims, coordinates));
}

Tensors Split(Tensor x, int axis, const Dims& lengths) {
  Composer& c = x.composer();
  Dims extents;
  Dim total;
  for (const Dim& length : lengths) total = total + extents.emplace_back(AsExtent(c, length));
  c.Require(Equal(total, x.dim(axis)),
            Message::Of("cannot split an axis of size ", x.dim(axis), " into ", lengths));
  Tensors pieces;
  Dim start;
  for (const Dim& extent : extents)
    pieces.push_back(Narrow(x, axis, std::exchange(start, start + extent), extent));
  return pieces;
}

Tensor Concat(const Tensors& pieces, int axis) {
  Composer& c = pieces[0].composer();
  Dims dims = pieces[0].dims();
  for (const Tensor& piece : pieces) {
    if (piece.rank() != Count(dims) || piece.dtype() != pieces[0].dtype()) {
      c.Fail(Message::Of("cannot join ", NameOf(pieces[0].dtype()), pieces[0].dims(), " with ",
                         NameOf(piece.dtype()), piece.dims()));
      return pieces[0];
    }
    for (int other = 0; other < Count(dims); ++other) {
      if (other != axis)
        dims[other] = RequireEqual(c, dims[other], piece.dim(other),
                                   absl::StrCat("its inputs' sizes on axis ", other));
    }
  }
  ir::Values values;
  for (const Tensor& piece : pieces) {
    const Dims wanted = Replaced(dims, axis, piece.dim(axis));
    values.push_back(wanted == piece.dims()
                         ? piece.value()
                         : c.View(piece.value(), wanted, ir::ViewIndices(piece.rank())));
  }
  return {c, c.Concat(std::move(values), axis)};
}

Tensor Stack(const Tensors& pieces, int axis) {
  Tensors rows;
  for (const Tensor& piece : pieces) rows.push_back(Unsqueeze(piece, std::min(axis, piece.rank())));
  return Concat(rows, axis);
}

Tensor Tile(Tensor x, const Dims& repeats) {
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Dim extent = x.dim(axis);
    const Dim times = AsExtent(x.composer(), repeats[axis]);
    if (times == 1) continue;
    const Dim tiled = AsExtent(x.composer(), extent * times);
    // A remainder along the last axis would be read element by element, so long rows are copied.
    if (axis + 1 == x.rank() && x.rank() < kMaxRank && Less(extent, 8) != 1) {
      const Dims outer = x.dims(0, axis);
      return Reshape(BroadcastTo(Unsqueeze(x, axis), Concatenated({outer, {times, extent}})),
                     Concatenated({outer, {tiled}}));
    }
    x = ViewAlong(x, axis, tiled, [&](const Dim& i) { return FloorMod(i, extent); });
  }
  return x;
}

Tensor Pad(Tensor x, const Dims& before, const Dims& after, const Argument& fill, PadMode mode) {
  Composer& c = x.composer();
  Dims dims;
  for (int axis = 0; axis < x.rank(); ++axis)
    dims.push_back(AsExtent(c, x.dim(axis) + before[axis] + after[axis]));
  if (mode == PadMode::kConstant) {
    const Tensor scalar = fill.As(c, x.dtype());
    c.Require(Equal(scalar.size(), 1), Message::Of("needs a single value to pad with"));
    return x.With(c.Pad(x.value(), Cast(Reshape(scalar, {}), x.dtype()).value(), before, dims));
  }
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (before[axis] == 0 && after[axis] == 0) continue;
    const Dim cropped = Max(-before[axis], 0);
    const Dim extent = AsExtent(c, x.dim(axis) - cropped - Max(-after[axis], 0));
    c.Require(Or(Less(0, extent), Equal(dims[axis], 0)),
              Message::Of("cannot pad the empty axis ", axis, " from its own elements"));
    const bool is_short = Less(Max(before[axis], after[axis]), extent) == 1;
    const Tensor padded = ViewAlong(x, axis, dims[axis], [&](const Dim& i) {
      return cropped + PaddedCoordinate(mode, i - Max(before[axis], 0), extent, is_short);
    });
    // That view would read the rows of an image element by element, so it gives only their ends.
    const bool joins = axis >= 3 && axis + 1 == x.rank() && !ir::HasChannelsLast(x.value()) &&
                       LessEqual(0, Min(before[axis], after[axis])) == 1;
    x = joins ? Concat({Narrow(padded, axis, 0, before[axis]), x,
                        Narrow(padded, axis, before[axis] + extent, after[axis])},
                       axis)
              : padded;
  }
  return x;
}

Dims AxisFlags(Composer& c, const Dims& axes, int rank) {
  Dims flags(rank);
  for (const Dim& axis : axes) {
    c.Require(InRange(axis, -rank, rank),
              Message::Of("has the axis ", axis, ", which a tensor of rank ", rank, " lacks"));
    for (int a = 0; a < rank; ++a)
      flags[a] = c.Abbreviate(Or(flags[a], Equal(FloorMod(axis, rank), a)));
  }
  Dim distinct;
  for (const Dim& flag : flags) distinct = distinct + flag;
  c.Require(Equal(distinct, Count(axes)), Message::Of("names an axis twice in ", axes));
  return flags;
}

Dims WithoutFlagged(const Dims& dims, const Dims& flags, int count) {
  Dims kept(count, 1);
  Dim position;
  for (int axis = 0; axis < Count(dims); ++axis) {
    for (int k = std::max(axis + count - Count(dims), 0); k <= std::min(axis, count - 1); ++k) {
      kept[k] = Select(And(Not(flags[axis]), Equal(position, k)), dims[axis], kept[k]);
    }
    position = position + Not(flags[axis]);
  }
  return kept;
}

}  // namespace limber::ops
