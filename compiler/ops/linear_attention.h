// Attention whose past is one matrix for each head. Like the recurrent layers, it is an ordinary
// loop over the tokens.

#ifndef LIMBER_COMPILER_OPS_LINEAR_ATTENTION_H_
#define LIMBER_COMPILER_OPS_LINEAR_ATTENTION_H_

#include "compiler/ops/tensor.h"

namespace limber::ops {

// There is a state for each head of values. The heads of keys divide those, and the heads of
// queries divide them or are a multiple of them. Neighbouring heads share.
struct LinearAttentionInputs {
  Tensor queries, keys;  // [batch, time, their heads, depth]
  Tensor values;         // [batch, time, heads, width]
  // The rest may be left out.
  Tensor state;      // [batch, heads, depth, width]
  Tensor log_decay;  // [batch, time, heads, depth or 1]
  // [batch, time, heads or 1]. With these, a token writes only a share of what the state does not
  // yet recall for its key, which is the delta rule.
  Tensor rates;
};

struct LinearAttentionResult {
  Tensor outputs;  // [batch, time, the heads of queries or values, whichever are more, width]
  Tensor state;
  Tensor states;  // After each token, on axis 1, if they are kept.
};
LinearAttentionResult AttendLinearly(const LinearAttentionInputs& inputs, bool keeps_states);

}  // namespace limber::ops

#endif  // LIMBER_COMPILER_OPS_LINEAR_ATTENTION_H_
