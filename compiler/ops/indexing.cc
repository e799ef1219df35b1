#include "compiler/ops/indexing.h"

#include "compiler/ops/reduce.h"
#include "compiler/ops/routine.h"
#include "compiler/ops/shape.h"

namespace limber::ops {
namespace {

Tensor CheckedIndices(Tensor indices, Tensor x, int axis) {
  Composer& c = x.composer();
  if (!IsInteger(indices.dtype()))
    c.Fail(Message::Of("needs integers as indices, not ", NameOf(indices.dtype())));
  indices = Cast(indices, DType::kI64);
  const Dim& extent = x.dim(axis);
  c.RequireElements(indices.value(), -extent, extent, [&](const Message& index) {
    return Message::Of("has the index ", index, ", but axis ", axis, " has size ", extent);
  });
  return indices;
}

ir::Values Broadcast(const Tensors& indices) {
  Dims dims;
  for (const Tensor& index : indices) dims = BroadcastDims(index.composer(), dims, index.dims());
  ir::Values values;
  for (const Tensor& index : indices) values.push_back(BroadcastTo(index, dims).value());
  return values;
}

// The coordinates that take_along_axis reads, one tensor for each axis.
Tensors CoordinatesAlongAxis(Tensor x, Tensor indices, int axis) {
  Composer& c = x.composer();
  Tensors coordinates;
  for (int a = 0; a < x.rank(); ++a) {
    if (a != axis)
      c.Require(LessEqual(indices.dim(a), x.dim(a)),
                Message::Of("has indices of shape ", indices.dims(), ", larger than its data's ",
                            x.dims()));
    coordinates.push_back(a == axis ? CheckedIndices(indices, x, axis)
                                    : IotaAlong(c, indices.dims(), a));
  }
  return coordinates;
}

Tensors CoordinatesNd(Tensor x, Tensor indices, int batch_rank) {
  Composer& c = x.composer();
  const int last = indices.rank() - 1;
  Tensors coordinates;
  for (int a = 0; a < batch_rank; ++a) {
    RequireEqual(c, x.dim(a), indices.dim(a), "the batch sizes of its data and indices");
    coordinates.push_back(IotaAlong(c, indices.dims(0, last), a));
  }
  for (int k = 0; k < indices.dim(last).constant(); ++k)
    coordinates.push_back(CheckedIndices(SelectAt(indices, last, k), x, batch_rank + k));
  return coordinates;
}

Tensor Scatter(Tensor x, int axis, const Tensors& indices, Tensor updates,
               std::optional<ScalarFn> combine) {
  Composer& c = x.composer();
  if (updates.dtype() != x.dtype() || (combine && !Accepts(*combine, x.dtype()))) {
    c.Fail(Message::Of("cannot update ", NameOf(x.dtype()), " with ", NameOf(updates.dtype())));
    return x;
  }
  const Dims dims =
      Concatenated({x.dims(0, axis), indices[0].dims(), x.dims(axis + Count(indices), x.rank())});
  return x.With(c.Scatter(x.value(), Conform(updates, dims, "its updates").value(), axis,
                          Broadcast(indices), combine));
}

Tensor RunningCount(Tensor mask) {
  return Reshape(Cumulative(ScalarFn::kAdd, AlongAxis(Cast(mask, DType::kI64), 1, 3)), mask.dims());
}

Tensor SortRows(Tensor rows) {
  return CallRoutine(Routine::kSortRows, {WidenForRoutine(rows)}, rows.dims(),
                     {{DType::kI64, {rows.dim(0)}}})[0];
}

// The permutation that undoes `order`.
Tensor Inverted(Tensor order) {
  const Tensor positions = Iota(order.composer(), order.dim(0));
  return Scatter(positions, 0, {order}, positions, {});
}

// limit - start, with a check that it does not wrap around.
Dim SpanBetween(Composer& c, const Dim& start, const Dim& limit) {
  constexpr int64_t kHalf = int64_t{1} << 62;
  const auto is_modest = [](const Dim& dim) { return dim.range().Within({1 - kHalf, kHalf - 1}); };
  if (!is_modest(start) || !is_modest(limit)) {
    c.Require(
        InRange(FloorDiv(limit, 2) - FloorDiv(start, 2), 1 - kHalf, kHalf),
        Message::Of("runs from ", start, " to ", limit, ", which is further than int64 holds"));
  }
  return limit - start;
}

}  // namespace

Tensor GatherUnchecked(Tensor x, int axis, const Tensors& indices) {
  return x.With(x.composer().Gather(x.value(), axis, Broadcast(indices)));
}

Tensor Take(Tensor x, Tensor indices, int axis) {
  return GatherUnchecked(x, axis, {CheckedIndices(indices, x, axis)});
}

Tensor TakeAlongAxis(Tensor x, Tensor indices, int axis) {
  return GatherUnchecked(x, 0, CoordinatesAlongAxis(x, indices, axis));
}

Tensor GatherNd(Tensor x, Tensor indices, int batch_rank) {
  return GatherUnchecked(x, 0, CoordinatesNd(x, indices, batch_rank));
}

Tensor Put(Tensor x, Tensor indices, Tensor updates, int axis, std::optional<ScalarFn> combine) {
  return Scatter(x, axis, {CheckedIndices(indices, x, axis)}, updates, combine);
}

Tensor PutAlongAxis(Tensor x, Tensor indices, Tensor updates, int axis,
                    std::optional<ScalarFn> combine) {
  return Scatter(x, 0, CoordinatesAlongAxis(x, indices, axis), updates, combine);
}

Tensor ScatterNd(Tensor x, Tensor indices, Tensor updates, std::optional<ScalarFn> combine) {
  return Scatter(x, 0, CoordinatesNd(x, indices, 0), updates, combine);
}

std::pair<Tensor, Tensor> TopK(Tensor x, const Dim& k, int axis, bool largest) {
  Composer& c = x.composer();
  const int last = x.rank() - 1;
  const Tensor rows = WidenForRoutine(MoveAxis(x, axis, last));
  const Dim count = AsExtent(c, k);
  c.Require(LessEqual(count, x.dim(axis)),
            Message::Of("cannot take ", k, " elements from an axis of size ", x.dim(axis)));
  const Dims dims = Concatenated({rows.dims(0, last), {count}});
  const Tensors top = CallRoutine(Routine::kTopK, {rows},
                                  {Product(rows.dims(0, last)), x.dim(axis), count, largest},
                                  {{rows.dtype(), dims}, {DType::kI64, dims}});
  return {MoveAxis(Cast(top[0], x.dtype()), last, axis), MoveAxis(top[1], last, axis)};
}

Tensor TruePositions(Tensor mask) {
  Composer& c = mask.composer();
  const Dim count = Clamp(ReadDim(Sum(Cast(mask, DType::kI64), {0})), 0, mask.dim(0));
  // The false positions all go to one spare slot at the end.
  const Tensor slots = Where(mask, RunningCount(mask) - 1, count);
  return Narrow(Scatter(Full(c, DType::kI64, {count + 1}, 0), 0, {slots}, Iota(c, mask.dim(0)), {}),
                0, 0, count);
}

Tensor NonZero(Tensor x) {
  const Tensor positions = TruePositions(Cast(Reshape(x, {x.size()}), DType::kBool));
  if (x.rank() == 0) return Full(x.composer(), DType::kI64, {0, positions.dim(0)}, 0);
  const Dims strides = DenseStrides(x.dims());
  Tensors coordinates;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Tensor steps = positions / strides[axis];
    coordinates.push_back(axis == 0 ? steps : Apply(ScalarFn::kRem, {steps, x.dim(axis)}));
  }
  return Stack(coordinates, 0);
}

UniqueResult Unique(Tensor x, bool sorted) {
  Composer& c = x.composer();
  const Dim& length = x.dim(0);
  const Tensor rows = Widen(Reshape(x, {length, Product(x.dims(1, x.rank()))}));
  const Tensor order = SortRows(rows);
  const Tensor in_order = GatherUnchecked(rows, 0, {order});
  const Tensor previous = GatherUnchecked(in_order, 0, {Iota(c, length) - 1});
  const Tensor differs = DropAxes(Reduce(ScalarFn::kMax, ~IsEqual(in_order, previous), {1}), {1});
  const Tensor starts_group = differs | IsEqual(Iota(c, length), 0);
  const Tensor starts = TruePositions(starts_group);

  UniqueResult result;
  result.first_indices = GatherUnchecked(order, 0, {starts});
  result.inverse_indices = GatherUnchecked(RunningCount(starts_group) - 1, 0, {Inverted(order)});
  result.counts = Narrow(Concat({starts, FromDims(c, {length})}, 0), 0, 1, starts.dim(0)) - starts;
  if (!sorted) {
    const Tensor by_first_sight = SortRows(Unsqueeze(result.first_indices, 1));
    result.first_indices = GatherUnchecked(result.first_indices, 0, {by_first_sight});
    result.counts = GatherUnchecked(result.counts, 0, {by_first_sight});
    result.inverse_indices = GatherUnchecked(Inverted(by_first_sight), 0, {result.inverse_indices});
  }
  result.values = GatherUnchecked(x, 0, {result.first_indices});
  return result;
}

Tensor Arange(Tensor start, Tensor limit, Tensor step) {
  Composer& c = start.composer();
  for (Tensor* scalar : {&start, &limit, &step}) {
    c.Require(Equal(scalar->size(), 1),
              Message::Of("needs single values for its start, limit and step"));
    *scalar = Reshape(*scalar, {});
  }
  c.Require(Not(ReadDim(IsEqual(step, 0))), Message::Of("has a step of 0"));
  // In float32, a quotient just over a whole number would round down to it and lose an element.
  const auto exact = [](Tensor x) { return Cast(x, DType::kF64); };
  const Dim steps =
      IsFloat(start.dtype())
          ? ReadDim(Cast(Ceil((exact(limit) - exact(start)) / exact(step)), DType::kI64))
          : CeilDiv(SpanBetween(c, ReadDim(start), ReadDim(limit)), ReadDim(step));
  return start + Cast(Iota(c, AsExtent(c, Max(steps, 0))), start.dtype()) * step;
}

}  // namespace limber::ops
