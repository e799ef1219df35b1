#ifndef LIMBER_COMPILER_OPS_ATTENTION_H_
#define LIMBER_COMPILER_OPS_ATTENTION_H_

#include "compiler/ops/tensor.h"

namespace limber::ops {

// As two products with the scores written out between them. Front ends build attention from these
// parts, and a pass recognises it.
Tensor Decompose(Composer& c, ir::AttentionOp attention);

}  // namespace limber::ops

#endif  // LIMBER_COMPILER_OPS_ATTENTION_H_
