#ifndef LIMBER_COMPILER_PASSES_VECTORIZE_H_
#define LIMBER_COMPILER_PASSES_VECTORIZE_H_

#include <optional>

#include "absl/container/flat_hash_map.h"
#include "ir/analysis.h"
#include "ir/builder.h"
#include "ir/core/dim_math.h"

namespace limber::passes {

// How many rows the matmul multiplies by its right-hand side.
inline Dim RowsOf(ir::MatMulOp matmul) {
  const Dims& dims = matmul.result()->dims();
  return Product(absl::MakeConstSpan(dims).first(dims.size() - 1));
}

// Rebuilds ops of a loop body for many iterations at once, on a new leading axis.
class IterationVectorizer {
 public:
  // The batch is the `count` iterations from the one at `counter` on. All that is not in `varying`
  // must be the same in each of them, and at hand in the builder's scope, where new ops go.
  IterationVectorizer(ir::Builder& builder, const ir::Definitions& varying, Dim counter, Dim count)
      : builder_(builder),
        varying_(varying),
        counter_(std::move(counter)),
        count_(std::move(count)) {}

  // Builds the op for the whole batch, if it depends only on the counter, on what lies outside the
  // loop, and on ops that this has built before. Checks of indices do not run for the batch, so an
  // iteration that would fail one gets unspecified values.
  ir::Value* Vectorize(const ir::Op& op);

  // Says what a value of the body is for the whole batch.
  void Provide(const ir::Value* value, ir::Value* batch) { batched_[value] = batch; }

 private:
  bool IsKnown(const ir::Value* value) const {
    return !varying_.Contains(value) || batched_.contains(value);
  }
  bool UsesOnlyCounter(const Dim& dim) const;
  Dims WithBatch(Dims dims) const;
  // Repeats a value from outside the loop.
  ir::Value* Batched(ir::Value* value);
  ir::Values Batched(absl::Span<ir::Value* const> values);

  ir::Value* Build(const ir::Op& op);
  ir::Value* BuildView(ir::ViewOp view);
  ir::Value* BuildFromDims(ir::FromDimsOp op);
  ir::Value* BuildGather(ir::GatherOp gather);

  ir::Builder& builder_;
  const ir::Definitions& varying_;
  Dim counter_;
  Dim count_;
  absl::flat_hash_map<const ir::Value*, ir::Value*> batched_;
};

}  // namespace limber::passes

#endif  // LIMBER_COMPILER_PASSES_VECTORIZE_H_
