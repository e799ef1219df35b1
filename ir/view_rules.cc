#include "ir/view_rules.h"

#include <algorithm>

#include "ir/analysis.h"
#include "ir/core/dim_math.h"

namespace limber::ir {
namespace {

constexpr int kMaxCoordinateComplexity = 64;

// The coordinates with every index of an axis of length 1, on either side, written as 0.
Dims CanonicalCoordinates(const Dims& coordinates, const Dims& from, const Dims& to) {
  Dims position = ViewIndices(Count(to));
  for (int axis = 0; axis < Count(to); ++axis) {
    if (to[axis] == 1) position[axis] = 0;
  }
  Dims result = ViewCoordinates(coordinates, position);
  for (int axis = 0; axis < Count(from); ++axis) {
    if (from[axis] == 1) result[axis] = 0;
  }
  return result;
}

// Longer concatenations are not searched for the piece that each of their many views lies in.
constexpr int kMaxSearchedPieces = 256;

// A view that stays within one piece of a concatenation is a view of that piece.
Value* ViewOfPiece(Builder& builder, ViewOp view, ConcatOp concat) {
  if (Count(concat.pieces()) > kMaxSearchedPieces) return nullptr;
  const Dims& dims = view.result()->dims();
  Dims coordinates = view.coordinates();
  Dim& along = coordinates[concat.axis()];
  const Dim bounded = ViewCoordinates({along}, ViewIndicesWithin(dims))[0];
  for (int piece = 0; piece < Count(concat.pieces()); ++piece) {
    if (ProvablyLessEqual(concat.start(piece), bounded) &&
        ProvablyLessEqual(bounded + 1, concat.ends()[piece])) {
      along = along - concat.start(piece);
      return builder.View(concat.pieces()[piece], dims, coordinates);
    }
  }
  return nullptr;
}

bool MixesAxes(const Dim& coordinate) {
  int first = 0;
  return coordinate.AnySymbol([&](const Atom& symbol) {
    if (first == 0 && symbol.id < 0) first = symbol.id;
    return symbol.id < 0 && symbol.id != first;
  });
}

// The coordinates of a reshape that only splits axes and adds or drops axes of length 1.
std::optional<Dims> SplitCoordinates(const Dims& from, const Dims& to) {
  Dims coordinates;
  int next = 0;
  for (const Dim& extent : from) {
    Dim coordinate;
    for (Dim covered = 1; covered != extent; ++next) {
      if (next == Count(to)) return std::nullopt;
      coordinate = coordinate * to[next] + ViewIndex(next);
      covered = covered * to[next];
    }
    coordinates.push_back(coordinate);
  }
  if (Product(absl::MakeConstSpan(to).subspan(next)) != 1) return std::nullopt;
  return coordinates;
}

// Exporters transpose a batch of matrices by merging its leading axes, and split them again after.
// Splitting first lets the two reshapes cancel.
Value* SplitBeforeView(Builder& builder, ViewOp view, const Dims& dims) {
  const Dims& merged = view.result()->dims();
  const Dims& old = view.coordinates();
  Value* x = view.source();
  const int leading = Count(dims) - Count(merged) + 1;
  if (!x->MadeBy<ReshapeOp>() || merged.empty() || leading < 2 || x->rank() == 0 ||
      x->rank() + leading - 1 > kMaxRank || old[0] != ViewIndex(0) || x->dims()[0] != merged[0] ||
      !std::equal(merged.begin() + 1, merged.end(), dims.begin() + leading))
    return nullptr;
  Dims split(dims.begin(), dims.begin() + leading);
  const auto uses_merged = [](const Dim& coordinate) { return coordinate.Uses(ViewIndex(0)); };
  if (Product(split) != merged[0] || std::any_of(old.begin() + 1, old.end(), uses_merged))
    return nullptr;
  split.insert(split.end(), x->dims().begin() + 1, x->dims().end());
  const Dims indices = ViewIndices(Count(dims));
  Dims coordinates = ViewCoordinates(old, absl::MakeConstSpan(indices).subspan(leading - 1));
  coordinates.insert(coordinates.begin(), indices.begin(), indices.begin() + leading - 1);
  return builder.View(builder.Reshape(x, split), dims, coordinates);
}

// Broadcasting along a new axis and merging that with a neighbour repeats slices, which a view can
// say by itself. Along the last axis, a copy is faster to read.
Value* AsRepetition(Builder& builder, ViewOp broadcast, const Dims& dims) {
  const Dims& from = broadcast.result()->dims();
  const auto is_new = [&](int axis) {
    return std::ranges::none_of(broadcast.coordinates(), [&](const Dim& coordinate) {
      return coordinate.Uses(ViewIndex(axis));
    });
  };
  for (int axis = 0; Count(from) == Count(dims) + 1 && axis + 1 < Count(dims); ++axis) {
    const Dim& inner = from[axis + 1];
    Dims merged = from;
    merged[axis + 1] = from[axis] * inner;
    merged.erase(merged.begin() + axis);
    if (merged != dims || !inner.is_constant() || !from[axis].is_constant() || inner == 1 ||
        from[axis] == 1 || !(is_new(axis) || is_new(axis + 1)))
      continue;
    Dims position = ViewIndices(Count(dims));
    position[axis] = FloorMod(ViewIndex(axis), inner);
    position.insert(position.begin() + axis, FloorDiv(ViewIndex(axis), inner));
    return builder.View(broadcast.source(), dims,
                        ViewCoordinates(broadcast.coordinates(), position));
  }
  return nullptr;
}

// If constant indices are 0, 0, 1, 1, ... or 0, 1, 0, 1, ..., the one at `index` as a formula.
std::optional<Dim> RepeatingIndex(const Value* indices, const Dim& extent, const Dim& index) {
  const std::optional<Dims> elements = indices->rank() == 1 ? AsDims(indices) : std::nullopt;
  if (!elements || !extent.is_constant() || extent.constant() < 2 ||
      Count(*elements) <= extent.constant() || Count(*elements) % extent.constant() != 0)
    return std::nullopt;
  for (const Dim& formula :
       {FloorDiv(index, Count(*elements) / extent.constant()), FloorMod(index, extent)}) {
    int i = 0;
    if (std::ranges::all_of(*elements, [&](const Dim& element) {
          return element == formula.Substitute(index, i++);
        }))
      return formula;
  }
  return std::nullopt;
}

}  // namespace

Value* SimplifyView(Builder& builder, ViewOp view) {
  Value* x = view.source();
  const Dims& dims = view.result()->dims();
  const Dims& coordinates = view.coordinates();
  const Dims canonical = CanonicalCoordinates(coordinates, x->dims(), dims);
  if (canonical != coordinates) return builder.View(x, dims, canonical);
  if (dims == x->dims() && coordinates == CanonicalCoordinates(ViewIndices(x->rank()), dims, dims))
    return x;
  if (const auto inner = x->MadeBy<ViewOp>()) {
    // Overlapping windows would repeat the work of finding each element.
    if (IsIrregularView(x) && !IsConstant(x) && std::ranges::any_of(coordinates, MixesAxes))
      return nullptr;
    const Dims composed = ViewCoordinates(inner.coordinates(), coordinates);
    const auto is_small = [](const Dim& dim) {
      return dim.complexity() <= kMaxCoordinateComplexity;
    };
    return std::ranges::all_of(composed, is_small) ? builder.View(inner.source(), dims, composed)
                                                   : nullptr;
  }
  if (const auto concat = x->MadeBy<ConcatOp>()) return ViewOfPiece(builder, view, concat);
  const std::optional<Scalar> splat = AsSplat(x);
  return splat && x->rank() > 0 ? builder.Splat(builder.Constant(*splat), dims) : nullptr;
}

Value* SimplifyReshape(Builder& builder, ReshapeOp reshape) {
  Value* x = reshape.source();
  const Type& type = reshape.result()->type;
  if (x->type == type) return x;
  if (const auto inner = x->MadeBy<ReshapeOp>()) return builder.Reshape(inner.source(), type.dims);
  if (const std::optional<Scalar> splat = AsSplat(x))
    return builder.Splat(builder.Constant(*splat), type.dims);
  const auto constant = x->MadeBy<ConstantOp>();
  if (constant && StaticElementCount(x->type) == StaticElementCount(type))
    return builder.Constant(type, constant.data());
  if (const auto view = x->MadeBy<ViewOp>()) {
    if (Value* split = SplitBeforeView(builder, view, type.dims)) return split;
    if (Value* repeated = IsConstant(x) ? nullptr : AsRepetition(builder, view, type.dims))
      return repeated;
  }
  const std::optional<Dims> coordinates = SplitCoordinates(x->dims(), type.dims);
  return coordinates ? builder.View(x, type.dims, *coordinates) : nullptr;
}

Value* SimplifyConcat(Builder& builder, ConcatOp concat) {
  Values pieces;
  Dims ends;
  for (int i = 0; i < Count(concat.pieces()); ++i) {
    if (concat.pieces()[i]->dims()[concat.axis()] == 0) continue;
    pieces.push_back(concat.pieces()[i]);
    ends.push_back(concat.ends()[i]);
  }
  if (pieces.size() == 1) return builder.Reshape(pieces.front(), concat.result()->dims());
  if (pieces.empty() || pieces == concat.pieces()) return nullptr;
  ends.back() = concat.ends().back();
  return builder.Concat(pieces, concat.axis(), ends);
}

// A gather is a view if it repeats slices, or is at one position that is known to be in range.
Value* SimplifyGather(Builder& builder, GatherOp gather) {
  Value* x = gather.data();
  const Values indices = gather.indices();
  const int first = gather.axis();
  const Dims& dims = gather.result()->dims();
  Dims coordinates = ViewIndices(Count(dims));
  if (indices.size() == 1 && first + 1 < x->rank() && !IsConstant(x)) {
    if (const std::optional<Dim> formula =
            RepeatingIndex(indices.front(), x->dims()[first], ViewIndex(first))) {
      coordinates[first] = *formula;
      return builder.View(x, dims, coordinates);
    }
  }
  coordinates.erase(coordinates.begin() + first,
                    coordinates.begin() + first + indices.front()->rank());
  for (int i = 0; i < Count(indices); ++i) {
    const std::optional<Dims> index = AsDims(indices[i]);
    if (!index || index->size() != 1) return nullptr;
    const Dim& extent = x->dims()[first + i];
    const Dim& position = index->front();
    if (builder.Decide(InRange(position, -extent, extent)) != 1) return nullptr;
    coordinates.insert(coordinates.begin() + first + i,
                       Select(Less(position, 0), position + extent, position));
  }
  return builder.View(x, dims, coordinates);
}

}  // namespace limber::ir
