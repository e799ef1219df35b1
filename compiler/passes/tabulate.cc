// A row of a small constant table times constant weights is a row of their product:
//
//   table[token] @ w   =>   (table @ w)[token]
//
// It applies when the product is not much larger than the weights, as with the vocabularies of
// characters and phonemes, or with a transducer's.

#include "compiler/passes/editing.h"
#include "compiler/passes/idioms.h"
#include "compiler/passes/passes.h"
#include "ir/analysis.h"

namespace limber::passes {
namespace {

using ir::Value;

constexpr int64_t kMaxRowsOverDepth = 2;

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
  if (!lookup ||
      lookup->table->dims().front().constant() > kMaxRowsOverDepth * matmul.depth().constant())
    return {};
  Value* rows = c.MatMul(lookup->table, matmul.rhs());
  if (!ir::IsConstant(rows)) return {};
  if (lookup->gather) rows = c.Gather(rows, 0, lookup->gather.indices());
  return {c,
          lookup->view ? c.View(rows, matmul.result()->dims(), lookup->view.coordinates()) : rows};
}

}  // namespace

void TabulateLookups(ir::Module& module) { ReplaceEach<ir::MatMulOp>(module, Tabulate); }

}  // namespace limber::passes
