// All that the compiler knows of the machine that it compiles for. No pass has such numbers itself.

#ifndef LIMBER_COMPILER_TARGET_INFO_H_
#define LIMBER_COMPILER_TARGET_INFO_H_

#include <cstdint>

#include "ir/builder.h"
#include "vm/program.h"

namespace limber {

struct TargetInfo {
  static const TargetInfo& Of(vm::Target target);

  vm::Target target;

  // Batched iterations multiply about this many rows at once: enough to make the weights' traffic
  // negligible, and few enough to stay in the cache. A GPU's region has to leave for each chunk.
  int64_t rows_in_chunk;
  // A chunk of any one tensor stays below this, unless it is of one iteration.
  int64_t elements_in_chunk;

  // Loops run side by side if a step has this many bytes of weights. With fewer, it is mostly the
  // VM's own work. With more, they no longer fit one core's cache, and each thread does better to
  // keep a slice of them.
  Range paired_weight_bytes;
  // Whether such loops become one, whose steps share their barriers, instead of each taking
  // threads.
  bool joins_paired_loops;

  // Smaller matrices stay in the first-level cache as they are, so narrowing gains nothing.
  int64_t least_narrow_elements;

  // An argmax is found through 8-bit bounds if its product has this many weights. Fewer are read
  // faster than the extra steps run.
  int64_t least_screened_elements;

  // Below this depth, a matmul does not repay its own pass over the results.
  int64_t least_product_depth;
  // With less depth or fewer columns, halving a product does not repay a pass over its inputs.
  int64_t least_folded_size;

  // What a pass that combines a few elements into each one costs for each, in multiplications of a
  // matmul.
  double products_per_transform;
  // Whether float32 weights are stored in panels, and not as the plain matrices that cuBLAS needs.
  bool packs_float32;

  // Builds the back end's own form of a composite op, or gives null to decline it.
  ir::Value* (*take)(ir::Builder& builder, const ir::Op& composite);
};

}  // namespace limber

#endif  // LIMBER_COMPILER_TARGET_INFO_H_
