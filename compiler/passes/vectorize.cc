#include "compiler/passes/vectorize.h"

#include <algorithm>

#include "compiler/passes/editing.h"
#include "ir/core/dim_math.h"

namespace limber::passes {

using ir::Op;

using ir::Value;

bool IterationVectorizer::UsesOnlyCounter(const Dim& dim) const {
  return !dim.AnySymbol([&](const Atom& symbol) {
    return varying_.Contains(symbol) && symbol.id != counter_.symbol().id;
  });
}

Dims IterationVectorizer::WithBatch(Dims dims) const {
  dims.insert(dims.begin(), count_);
  return dims;
}

Value* IterationVectorizer::Batched(Value* value) {
  if (const auto found = batched_.find(value); found != batched_.end()) return found->second;
  const Dims indices = ir::ViewIndices(value->rank() + 1);
  return builder_.View(value, WithBatch(value->dims()), Dims(indices.begin() + 1, indices.end()));
}

ir::Values IterationVectorizer::Batched(absl::Span<Value* const> values) {
  ir::Values result;
  for (Value* value : values) result.push_back(Batched(value));
  return result;
}

Value* IterationVectorizer::Vectorize(const Op& op) {
  if (!ir::IsFusible(op.kind) || op.result()->rank() >= kMaxRank ||
      varying_.UsedBy(op.result()->dims()) ||
      !std::ranges::all_of(op.operands,
                           [&](const Value* x) { return IsKnown(x) && x->rank() < kMaxRank; }) ||
      !std::ranges::all_of(op.dims, [&](const Dim& dim) { return UsesOnlyCounter(dim); })) {
    return nullptr;
  }
  builder_.set_source(op.source);
  Value* result = Build(op);
  if (result != nullptr) batched_[op.result()] = result;
  return result;
}

Value* IterationVectorizer::Build(const Op& op) {
  const Dims dims = WithBatch(op.result()->dims());
  if (const auto view = op.As<ir::ViewOp>()) return BuildView(view);
  if (const auto from_dims = op.As<ir::FromDimsOp>()) return BuildFromDims(from_dims);
  if (const auto gather = op.As<ir::GatherOp>()) return BuildGather(gather);
  if (const auto map = op.As<ir::MapOp>())
    return builder_.Map(map.fn(), Batched(map.arguments()), op.result()->dtype());
  if (const auto reshape = op.As<ir::ReshapeOp>())
    return builder_.Reshape(Batched(reshape.source()), dims);
  if (const auto concat = op.As<ir::ConcatOp>(); concat && !varying_.UsedBy(concat.ends()))
    return builder_.Concat(Batched(concat.pieces()), concat.axis() + 1, concat.ends());
  if (const auto reduce = op.As<ir::ReduceOp>()) {
    std::vector<int> axes = reduce.axes();
    for (int& axis : axes) ++axis;
    return builder_.Reduce(reduce.fn(), Batched(reduce.source()), axes);
  }
  const auto matmul = op.As<ir::MatMulOp>();
  const bool shares_weights = matmul && !matmul.is_batched() && !varying_.Contains(matmul.rhs());
  return shares_weights ? builder_.MatMul(Batched(matmul.lhs()), matmul.rhs()) : nullptr;
}

Value* IterationVectorizer::BuildView(ir::ViewOp view) {
  Value* x = view.source();
  const Dims& dims = view.result()->dims();
  const Dims indices = ir::ViewIndices(Count(dims) + 1);
  const Dims in_one_iteration =
      ir::ViewCoordinates(view.coordinates(), ir::ViewIndicesWithin(dims));
  Dims coordinates =
      ir::ViewCoordinates(view.coordinates(), absl::MakeConstSpan(indices).subspan(1));
  for (int axis = 0; axis < x->rank(); ++axis) {
    if (!coordinates[axis].Uses(counter_)) continue;
    coordinates[axis] = coordinates[axis].Substitute(counter_, counter_ + indices[0]);
    const Dim& extent = x->dims()[axis];
    if (InRange(in_one_iteration[axis], 0, extent) == 1) continue;
    // The checks of later iterations have not run yet.
    coordinates[axis] = Clamp(coordinates[axis], 0, extent - 1);
    // No clamp helps on an empty axis. Kernels guard their loads there, but only if it is not
    // simplified away.
    if (coordinates[axis].CoefficientOf(indices[0]) && !ProvablyLessEqual(1, extent))
      return nullptr;
  }
  if (!batched_.contains(x)) return builder_.View(x, WithBatch(dims), coordinates);
  coordinates.insert(coordinates.begin(), indices[0]);
  return builder_.View(Batched(x), WithBatch(dims), coordinates);
}

Value* IterationVectorizer::BuildFromDims(ir::FromDimsOp op) {
  const std::optional<Dim> step =
      op.elements().size() == 1 ? op.elements().front().CoefficientOf(counter_) : std::nullopt;
  if (!step) return nullptr;
  const auto repeated = [&](const Dim& dim) {
    return builder_.Splat(builder_.FromDims({DType::kI64}, {dim}), {count_});
  };
  Value* offsets = builder_.Map(ScalarFn::kMul, {builder_.Iota(count_), repeated(*step)});
  Value* values = builder_.Map(ScalarFn::kAdd, {offsets, repeated(op.elements().front())});
  return builder_.Reshape(builder_.Map(ScalarFn::kCast, {values}, op.result()->dtype()),
                          WithBatch(op.result()->dims()));
}

Value* IterationVectorizer::BuildGather(ir::GatherOp gather) {
  Value* data = gather.data();
  const ir::Values indices = gather.indices();
  const int axis = gather.axis();
  if (!varying_.Contains(data))
    return builder_.MoveAxis(builder_.Gather(data, axis, Batched(indices)), axis, 0);
  return varying_.ContainsAnyOf({indices}) ? nullptr
                                           : builder_.Gather(Batched(data), axis + 1, indices);
}

}  // namespace limber::passes
