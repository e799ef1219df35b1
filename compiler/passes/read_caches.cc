// Lets attention read a cache where it lies. Exporters scale all the keys, and repeat each head of
// keys and values for its group of queries, which would copy the whole cache on every step:
//
//   q @ (repeat(k) * s)^T   =>   merge(split(q * s) @ k^T), with k broadcast over each group

#include "compiler/passes/editing.h"
#include "compiler/passes/passes.h"
#include "ir/analysis.h"
#include "ir/core/dim_math.h"
#include "ir/pattern.h"

namespace limber::passes {
namespace {

using ir::Value;
using ir::pattern::Pattern;

// The operands of a matmul as it is rewritten.
struct Product {
  Value* lhs;
  Value* rhs;
};

// What a decoder keeps from step to step, and so has in memory: it has just been extended or
// written to, maybe under a branch.
Pattern Cache() {
  using ir::OpKind, ir::pattern::MadeBy;
  return Rearranged(MadeBy(OpKind::kConcat) | MadeBy(OpKind::kScatter) | MadeBy(OpKind::kIf));
}

// One number everywhere, though maybe not a constant.
bool IsUniform(const Value* value) {
  const auto view = value->MadeBy<ir::ViewOp>();
  return ir::StaticElementCount((view ? view.source() : value)->type) == 1;
}

// Moves a factor or a divisor from the cache to the left-hand side.
bool MoveScale(ir::Builder& builder, Product& product) {
  Value *scaled = nullptr, *cache = nullptr, *scale = nullptr;
  const Pattern number = scale & ir::pattern::Such(IsUniform);
  if (!Rearranged(scaled & ((cache & Cache()) * number | (cache & Cache()) / number))
           .Matches(product.rhs))
    return false;
  product.lhs = builder.Map(scaled->MadeBy<ir::MapOp>().fn(),
                            {product.lhs, builder.Splat(ir::BaseOf(scale), product.lhs->dims())});
  product.rhs = Rebuilt(builder, product.rhs, scaled, cache);
  return true;
}

// n, if a coordinate is div(index, n) or mod(index, n), as where heads are repeated or tiled.
std::optional<Dim> PeriodOf(const Dim& index, const Dims& coordinates) {
  for (const Dim& coordinate : coordinates) {
    const Atom* atom = coordinate.AsAtom();
    const bool divides =
        atom && (atom->kind == AtomKind::kFloorDiv || atom->kind == AtomKind::kFloorMod);
    if (divides && atom->operands.front() == index && atom->operands.back().is_constant())
      return atom->operands.back();
  }
  return std::nullopt;
}

// A batch axis along which a tensor repeats itself, and the period of that.
struct Grouping {
  int axis;
  Dim outer, inner;
};

std::optional<Grouping> GroupingOf(const Value* cache) {
  const auto view = cache->MadeBy<ir::ViewOp>();
  for (int axis = 0; view && axis + 2 < cache->rank() && cache->rank() < kMaxRank; ++axis) {
    const std::optional<Dim> inner = PeriodOf(ir::ViewIndex(axis), view.coordinates());
    const std::optional<Dim> outer =
        inner ? DivideExactly(cache->dims()[axis], *inner) : std::nullopt;
    if (outer) return Grouping{axis, *outer, *inner};
  }
  return std::nullopt;
}

// Splitting that axis of all operands leaves plain strides.
Value* Split(ir::Builder& builder, Value* x, const Grouping& grouping) {
  const int axis = grouping.axis;
  Dims split = x->dims();
  split[axis] = grouping.inner;
  split.insert(split.begin() + axis, grouping.outer);
  const auto view = x->MadeBy<ir::ViewOp>();
  if (!view) return builder.Reshape(x, split);
  // Only indices that know their bounds let the division cancel.
  Dims position = ir::ViewIndicesWithin(split);
  position[axis + 1] = position[axis] * grouping.inner + position[axis + 1];
  position.erase(position.begin() + axis);
  return builder.View(view.source(), split,
                      ir::ViewCoordinates(ir::ViewCoordinates(view.coordinates(), position),
                                          ir::ViewIndices(Count(split))));
}

ops::Tensor ReadInPlace(ops::Composer& c, ir::MatMulOp matmul) {
  Product product = {matmul.lhs(), matmul.rhs()};
  while (true) {
    if (MoveScale(c, product)) continue;
    const std::optional<Grouping> grouping = GroupingOf(product.rhs);
    if (!grouping) break;
    product = {Split(c, product.lhs, *grouping), Split(c, product.rhs, *grouping)};
  }
  return product.rhs == matmul.rhs() ? ops::Tensor()
                                     : ops::Tensor(c, c.MatMul(product.lhs, product.rhs));
}

ops::Tensor ReadInPlace(ops::Composer& c, ir::AttentionOp attention) {
  Product scoring = {attention.queries(), attention.keys()};
  Value* values = attention.values();
  std::vector<ir::AttentionOp::Adjustment> adjustments = *attention.adjustments();
  while (true) {
    if (MoveScale(c, scoring)) continue;
    const std::optional<Grouping> grouping = GroupingOf(scoring.rhs);
    if (!grouping || values->rank() != scoring.rhs->rank()) break;
    for (Value** operand : {&scoring.lhs, &scoring.rhs, &values})
      *operand = Split(c, *operand, *grouping);
    for (auto& [fn, arguments] : adjustments) {
      for (Value*& argument : arguments)
        argument = argument ? Split(c, argument, *grouping) : nullptr;
    }
  }
  if (scoring.rhs == attention.keys()) return {};
  ir::Type type = scoring.lhs->type;
  type.dims.back() = values->dims().back();
  return {c, c.CreateOne(ir::AttentionOp::Make(scoring.lhs, scoring.rhs, values, adjustments,
                                               attention.zeroes_nan()),
                         type)};
}

}  // namespace

void ReadCachesInPlace(ir::Module& module) {
  ReplaceOps(module, [](ops::Composer& c, const ir::Op& op) {
    if (const auto attention = op.As<ir::AttentionOp>()) return ReadInPlace(c, attention);
    return op.As<ir::MatMulOp>() ? ReadInPlace(c, ir::MatMulOp(op)) : ops::Tensor();
  });
}

}  // namespace limber::passes
