#include "ir/layout_rules.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "ir/analysis.h"
#include "ir/core/dim_math.h"
#include "ir/ops.h"

namespace limber::ir {
namespace {

// The axis of a view that runs along its source's last, if there is one.
std::optional<int> ContiguousAxis(ViewOp view) {
  for (int axis = 0; view.source()->rank() > 1 && axis < view.result()->rank(); ++axis) {
    if (view.coordinates().back().CoefficientOf(ViewIndex(axis)) == 1) return axis;
  }
  return std::nullopt;
}

Value* SinkThrough(Builder& builder, MapOp map) {
  const int last = map.result()->rank() - 1;
  const auto uses_last = [&](const Dim& coordinate) { return coordinate.Uses(ViewIndex(last)); };
  std::optional<int> axis;
  bool has_channels_first = true;
  for (const Value* argument : map.arguments()) {
    const auto view = argument->MadeBy<ViewOp>();
    if (!view) return nullptr;
    if (last < 0 || std::ranges::none_of(view.coordinates(), uses_last)) continue;
    // A bias suits any layout, and is only in the way of an image with its channels first.
    if (last > 1 && view.source()->MadeBy<ConstantOp>() &&
        Product(view.source()->dims()) == argument->dims().back())
      continue;
    const std::optional<int> contiguous = ContiguousAxis(view);
    if (!contiguous || contiguous == last || (axis && axis != contiguous) ||
        uses_last(view.coordinates().back()))
      return nullptr;
    axis = contiguous;
    has_channels_first &=
        view.source()->rank() == last + 1 && view.coordinates()[1] == ViewIndex(last);
  }
  if (!axis) return nullptr;
  const auto [from, to] = has_channels_first && axis == last - 1 && last > 1
                              ? std::pair(last, 1)
                              : std::pair(*axis, last);
  Values moved;
  for (Value* argument : map.arguments()) moved.push_back(builder.MoveAxis(argument, from, to));
  return builder.MoveAxis(builder.Map(map.fn(), moved, map.result()->dtype()), to, from);
}

Dims MovedLast(Dims dims, int axis) {
  std::rotate(dims.begin() + axis, dims.begin() + axis + 1, dims.end());
  return dims;
}

// The rest are only for the channels. Other transposed layouts are seldom the ones to keep.

Value* SinkThrough(Builder& builder, ConcatOp concat) {
  const int last = concat.result()->rank() - 1;
  Values pieces = concat.pieces();
  if (!std::ranges::all_of(pieces, HasChannelsLast)) return nullptr;
  for (Value*& piece : pieces) piece = builder.MoveAxis(piece, 1, last);
  const int axis = concat.axis() == 1 ? last : std::max(concat.axis() - 1, 0);
  return builder.MoveAxis(builder.Concat(pieces, axis, concat.ends()), last, 1);
}

Value* SinkThrough(Builder& builder, PadOp pad) {
  if (!HasChannelsLast(pad.source())) return nullptr;
  const int last = pad.result()->rank() - 1;
  return builder.MoveAxis(
      builder.Pad(builder.MoveAxis(pad.source(), 1, last), pad.fill(), MovedLast(pad.offsets(), 1),
                  MovedLast(pad.result()->dims(), 1)),
      last, 1);
}

Value* SinkThrough(Builder& builder, GatherOp gather) {
  if (gather.axis() < 2 || !HasChannelsLast(gather.data())) return nullptr;
  Value* data = builder.MoveAxis(gather.data(), 1, gather.data()->rank() - 1);
  return builder.MoveAxis(builder.Gather(data, gather.axis() - 1, gather.indices()),
                          gather.result()->rank() - 1, 1);
}

Value* SinkThrough(Builder& builder, ReduceOp reduce) {
  std::vector<int> axes = reduce.axes();
  if (axes.empty() || axes.front() < 2 || reduce.result()->rank() <= 2 ||
      !HasChannelsLast(reduce.source()))
    return nullptr;
  for (int& axis : axes) --axis;
  Value* source = builder.MoveAxis(reduce.source(), 1, reduce.source()->rank() - 1);
  return builder.MoveAxis(builder.Reduce(reduce.fn(), source, axes), reduce.result()->rank() - 1,
                          1);
}

}  // namespace

bool HasChannelsLast(const Value* value) {
  const auto view = value->MadeBy<ViewOp>();
  return view && !view.source()->MadeBy<ViewOp>() && value->rank() > 2 && !IsConstant(value) &&
         view.source()->rank() > 1 && view.coordinates().back().CoefficientOf(ViewIndex(1)) == 1 &&
         !view.coordinates().back().Uses(ViewIndex(value->rank() - 1));
}

Value* SinkTranspose(Builder& builder, const Op& op) {
  switch (op.kind) {
    case OpKind::kMap: return SinkThrough(builder, MapOp(op));
    case OpKind::kConcat: return SinkThrough(builder, ConcatOp(op));
    case OpKind::kPad: return SinkThrough(builder, PadOp(op));
    case OpKind::kGather: return SinkThrough(builder, GatherOp(op));
    case OpKind::kReduce: return SinkThrough(builder, ReduceOp(op));
    default: return nullptr;
  }
}

}  // namespace limber::ir
