// A row of a small constant table times constant weights is a row of their product:
//
//   table[token] @ w   =>   (table @ w)[token]
//
// It applies when the product is not much larger than the weights, as with the vocabularies of
// characters and phonemes, or than the table that it replaces, as with an embedding before a cell.

#include "compiler/passes/constant_product.h"
#include "compiler/passes/editing.h"
#include "compiler/passes/idioms.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/weight_matrix.h"
#include "ir/analysis.h"

namespace limber::passes {
namespace {

using ir::Value;

constexpr int64_t kMaxRowsOverDepth = 2;
// An LSTM has four gates, each often as wide as its embedding.
constexpr int64_t kMaxColumnsOverDepth = 4;
// These bound what a table adds to the file, and to the time of compiling.
constexpr int64_t kMaxElements = 8 << 20;
constexpr int64_t kMaxMultiplications = int64_t{1} << 31;

bool IsWorthATable(int64_t rows, int64_t depth, int64_t columns) {
  return (rows <= kMaxRowsOverDepth * depth || columns <= kMaxColumnsOverDepth * depth) &&
         rows * columns <=
             std::min(kMaxElements, kMaxMultiplications / std::max<int64_t>(depth, 1));
}

// The builder folds only small products, since its evaluator is slow.
Value* Multiply(ops::Composer& c, Value* table, Value* weights) {
  const std::optional<WeightMatrix> lhs = WeightMatrix::Of(table);
  const std::optional<WeightMatrix> rhs = WeightMatrix::Of(weights);
  if (!lhs || !rhs) return c.MatMul(table, weights);
  return c.Constant({DType::kF32, {lhs->depth(), rhs->columns()}}, MultiplyConstants(*lhs, *rhs));
}

// The rows of a table that a matmul's left-hand side is made of.
struct Lookup {
  Value* table;
  ir::GatherOp gather;  // Null if the rows are a view of the table itself.
  ir::ViewOp view;      // Null if they are the gather as it stands.
};

std::optional<Lookup> FindLookup(Value* lhs) {
  Lookup lookup = {lhs, {}, lhs->MadeBy<ir::ViewOp>()};
  if (lookup.view) {
    if (!KeepsRows(*lookup.view)) return std::nullopt;
    lookup.table = lookup.view.source();
  }
  lookup.gather = lookup.table->MadeBy<ir::GatherOp>();
  if (lookup.gather) {
    if (lookup.gather.axis() != 0 || lookup.gather.indices().size() != 1) return std::nullopt;
    lookup.table = lookup.gather.data();
  }
  if (lookup.table->rank() != 2 || !ir::IsConstant(lookup.table)) return std::nullopt;
  return lookup;
}

ops::Tensor Tabulate(ops::Composer& c, ir::MatMulOp matmul) {
  const bool has_weights = !matmul.is_batched() && ir::IsConstant(matmul.rhs());
  const std::optional<Lookup> lookup = has_weights ? FindLookup(matmul.lhs()) : std::nullopt;
  if (!lookup || !IsWorthATable(lookup->table->dims().front().constant(), matmul.depth().constant(),
                                matmul.rhs()->dims().back().constant()))
    return {};
  Value* rows = Multiply(c, lookup->table, matmul.rhs());
  if (!ir::IsConstant(rows)) return {};
  if (lookup->gather) rows = c.Gather(rows, 0, lookup->gather.indices());
  return {c,
          lookup->view ? c.View(rows, matmul.result()->dims(), lookup->view.coordinates()) : rows};
}

}  // namespace

void TabulateLookups(ir::Module& module) { ReplaceEach<ir::MatMulOp>(module, Tabulate); }

}  // namespace limber::passes
