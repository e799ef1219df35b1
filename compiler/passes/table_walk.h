// Recognises a loop that walks a tree or a graph through tables.

#ifndef LIMBER_COMPILER_PASSES_TABLE_WALK_H_
#define LIMBER_COMPILER_PASSES_TABLE_WALK_H_

#include <optional>
#include <vector>

#include "compiler/passes/editing.h"

namespace limber::passes {

// A counted loop that carries only tables. Each iteration writes its own row of them, and reads
// rows whose numbers do not depend on what the tables hold. Nor does any check.
struct TableWalk {
  struct Place {
    ir::Op* op;
    Path path;
  };

  // Nothing if the loop is of another kind, or if no product could gain from it.
  static std::optional<TableWalk> Of(ir::LoopOp loop);

  // An iteration's own row is first_row + step * counter, where the step is 1 or -1.
  Dim first_row;
  int64_t step = 1;
  std::vector<Place> reads;  // Gathers and views.
  // The matmuls with shared weights that need nothing which their own iteration multiplies or
  // writes.
  std::vector<Place> products;
};

}  // namespace limber::passes

#endif  // LIMBER_COMPILER_PASSES_TABLE_WALK_H_
