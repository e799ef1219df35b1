// Takes apart a product of joined operands in a loop, as TensorFlow's cells have:
//
//   concat(x[t], h) @ w   =>   x[t] @ w[:k] + h @ w[k:]
//
// Later passes can then batch or tabulate the part that needs no carry. If they cannot, fusion
// makes one kernel of both, and the copy is still saved.

#include "absl/container/flat_hash_set.h"
#include "compiler/ops/shape.h"
#include "compiler/passes/editing.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/weight_matrix.h"
#include "ir/analysis.h"

namespace limber::passes {
namespace {

using ir::Value;
using ops::Tensor;

// With more, the gates of a cell would not fit one kernel.
constexpr int kMaxPieces = 3;

// The tensor that the piece is read from.
const Value* SourceOf(Value* piece) {
  const Value* base = ir::BaseOf(piece);
  const auto gather = base->MadeBy<ir::GatherOp>();
  return gather ? gather.data() : base;
}

Tensor Split(ops::Composer& c, ir::MatMulOp matmul, int64_t least_depth) {
  const auto concat = matmul.lhs()->MadeBy<ir::ConcatOp>();
  if (!concat || concat.axis() + 1 != matmul.lhs()->rank() || !WeightMatrix::Of(matmul.rhs()))
    return {};
  const ir::Values& pieces = concat.pieces();
  const auto is_deep = [&](const Value* piece) {
    return piece->dims().back().is_constant() && piece->dims().back().constant() >= least_depth;
  };
  // Such pieces are ready together, and nothing is gained.
  const auto is_like_first = [&](Value* piece) {
    return SourceOf(piece) == SourceOf(pieces.front());
  };
  if (Count(pieces) > kMaxPieces || !std::ranges::all_of(pieces, is_deep) ||
      std::ranges::all_of(pieces, is_like_first))
    return {};
  Tensor sum;
  Dim start = 0;
  for (Value* piece : pieces) {
    const Tensor weights = Narrow(Tensor(c, matmul.rhs()), 0, start, piece->dims().back());
    const Tensor term =
        Reshape(Tensor(c, c.MatMul(piece, weights.value())), matmul.result()->dims());
    sum = sum ? sum + term : term;
    start = start + piece->dims().back();
  }
  return sum;
}

}  // namespace

void SplitProducts(ir::Module& module, const Options& options) {
  absl::flat_hash_set<const ir::Op*> in_loops;
  ir::ForEachBlock(module, [&](const ir::Block& block) {
    for (const ir::Op* op : block.ops) {
      if (const auto loop = op->As<ir::LoopOp>())
        ir::ForEachOp(loop.body(), [&](const ir::Op& inner) { in_loops.insert(&inner); });
    }
  });
  ReplaceEach<ir::MatMulOp>(module, [&](ops::Composer& c, ir::MatMulOp matmul) {
    return in_loops.contains(&*matmul) ? Split(c, matmul, options.target.least_product_depth)
                                       : Tensor();
  });
}

}  // namespace limber::passes
