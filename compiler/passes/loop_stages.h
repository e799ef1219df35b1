// Sorts a loop's body into stages, so that no dependence leads from a later one to an earlier one.

#ifndef LIMBER_COMPILER_PASSES_LOOP_STAGES_H_
#define LIMBER_COMPILER_PASSES_LOOP_STAGES_H_

#include <optional>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "ir/ops.h"

namespace limber::passes {

// Even stages run for a whole chunk of iterations at once. Odd ones are loops over the chunk.
constexpr bool IsSerial(int stage) { return stage % 2 == 1; }

struct LoopStages {
  struct Place {
    int stage = 0;
    // Cheap work on the counter alone, which any serial stage does for itself.
    bool is_repeatable = false;
  };

  // Nothing unless the loop is counted, and only its first serial stage could fail.
  static std::optional<LoopStages> Of(ir::Module& module, ir::LoopOp loop);

  std::vector<Place> ops;     // Of the body, in order.
  std::vector<int> values;    // The stage of each carried tensor,
  std::vector<int> integers;  // and of each carried integer.
  int last = 0;
  // The products with shared weights that run for a whole chunk, and whether one of them has to
  // wait for a serial stage.
  std::vector<ir::MatMulOp> products;
  bool has_late_product = false;
  // The tensors that one stage makes and another uses.
  absl::flat_hash_set<const ir::Value*> crossing;
};

}  // namespace limber::passes

#endif  // LIMBER_COMPILER_PASSES_LOOP_STAGES_H_
