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

Dims SplitAt(Dims dims, int axis, const Dim& outer, const Dim& inner) {
  dims[axis] = inner;
  dims.insert(dims.begin() + axis, outer);
  return dims;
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

// Splits the batch axis of both operands along which the right-hand side repeats itself, which
// leaves plain strides.
bool SplitGroups(ir::Builder& builder, Product& product) {
  const auto view = product.rhs->MadeBy<ir::ViewOp>();
  const Dims& dims = product.rhs->dims();
  for (int axis = 0; view && axis + 2 < Count(dims) && Count(dims) < kMaxRank; ++axis) {
    const std::optional<Dim> inner = PeriodOf(ir::ViewIndex(axis), view.coordinates());
    const std::optional<Dim> outer = inner ? DivideExactly(dims[axis], *inner) : std::nullopt;
    if (!outer) continue;
    const Dims split = SplitAt(dims, axis, *outer, *inner);
    // Only indices that know their bounds let the division cancel.
    Dims position = ir::ViewIndicesWithin(split);
    position[axis + 1] = position[axis] * *inner + position[axis + 1];
    position.erase(position.begin() + axis);
    const Dims coordinates = ir::ViewCoordinates(ir::ViewCoordinates(view.coordinates(), position),
                                                 ir::ViewIndices(Count(split)));
    product = {builder.Reshape(product.lhs, SplitAt(product.lhs->dims(), axis, *outer, *inner)),
               builder.View(view.source(), split, coordinates)};
    return true;
  }
  return false;
}

ops::Tensor ReadInPlace(ops::Composer& c, ir::MatMulOp matmul) {
  Product product = {matmul.lhs(), matmul.rhs()};
  while (MoveScale(c, product) || SplitGroups(c, product)) {
  }
  return product.rhs == matmul.rhs() ? ops::Tensor()
                                     : ops::Tensor(c, c.MatMul(product.lhs, product.rhs));
}

}  // namespace

void ReadCachesInPlace(ir::Module& module) { ReplaceEach<ir::MatMulOp>(module, ReadInPlace); }

}  // namespace limber::passes
