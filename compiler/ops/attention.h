#ifndef LIMBER_COMPILER_OPS_ATTENTION_H_
#define LIMBER_COMPILER_OPS_ATTENTION_H_

#include "compiler/ops/tensor.h"

namespace limber::ops {

// [batch, length, heads * depth] as [batch, heads, length, depth], and the inverse.
Tensor SplitHeads(Tensor x, const Dim& heads);
Tensor MergeHeads(Tensor x);

// Keys or values by head, with each head repeated for its group of so many query heads.
Tensor RepeatHeads(Tensor x, const Dim& query_heads);

// 1 / sqrt(depth), in the type of `like`.
Tensor InverseRoot(Tensor like, const Dim& depth);

// Turns the first values of each head in pairs, by angles whose cosines and sines are
// [batch, length, pairs]. A pair is two neighbours if `interleaved`, and else one of each half.
Tensor Rotate(Tensor x, Tensor cos, Tensor sin, bool interleaved);

// The scores as the softmax takes them.
ir::Value* ScoresOf(ir::Builder& builder, ir::AttentionOp attention);

// As two products with the scores written out between them. Front ends build attention from these
// parts, and a pass recognises it.
Tensor Decompose(Composer& c, ir::AttentionOp attention);

}  // namespace limber::ops

#endif  // LIMBER_COMPILER_OPS_ATTENTION_H_
