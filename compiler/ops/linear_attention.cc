#include "compiler/ops/linear_attention.h"

#include "compiler/ops/loop.h"
#include "compiler/ops/reduce.h"
#include "compiler/ops/sequence.h"
#include "compiler/ops/shape.h"

namespace limber::ops {
namespace {

Tensor WithHeads(Tensor x, const Dim& heads) {
  const Dim repeats = FloorDiv(heads, x.dim(2));
  return ViewAlong(x, 2, heads, [&](const Dim& head) { return FloorDiv(head, repeats); });
}

// vectors[..., depth] @ state[..., depth, width], as a sum that can fuse with the state's update.
Tensor Recall(Tensor state, Tensor vectors) {
  const int depth_axis = vectors.rank() - 1;
  return DropAxes(Sum(Unsqueeze(vectors, depth_axis + 1) * state, {depth_axis}), {depth_axis});
}

Item NoRows(Composer& c, DType type, const Dims& row) {
  return Item::StackOf(Full(c, type, Concatenated({{0}, row}), 0));
}

}  // namespace

LinearAttentionResult AttendLinearly(const LinearAttentionInputs& inputs, bool keeps_states) {
  const Tensor values = inputs.values;
  Composer& c = values.composer();
  const Dim &batch = values.dim(0), &time = values.dim(1), &heads = values.dim(2);
  const Dim &depth = inputs.queries.dim(3), &width = values.dim(3);
  const Dim readers = Max(inputs.queries.dim(2), heads);
  const Dim group = FloorDiv(readers, heads);
  const Tensor queries =
      View(WithHeads(inputs.queries, readers), {batch, time, heads, group, depth},
           [&](const Dims& i) { return Dims{i[0], i[1], i[2] * group + i[3], i[4]}; });
  const Tensor keys =
      Conform(WithHeads(inputs.keys, heads), {batch, time, heads, depth}, "its keys by head");
  const Tensor decay =
      inputs.log_decay ? BroadcastTo(Exp(inputs.log_decay), keys.dims()) : Tensor();
  const Tensor rates = inputs.rates ? BroadcastTo(inputs.rates, {batch, time, heads}) : Tensor();

  const Dims state_dims = {batch, heads, depth, width};
  Items initial = {inputs.state ? Conform(inputs.state, state_dims, "its past state")
                                : Full(c, values.dtype(), state_dims, 0),
                   NoRows(c, values.dtype(), {batch, heads, group, width})};
  if (keeps_states) initial.push_back(NoRows(c, values.dtype(), state_dims));
  const Items last = BuildLoop(c, time, 1, initial, [&](const Dim& t, const Items& carries) {
    Tensor state(c, carries[0].value);
    const Tensor key = SelectAt(keys, 1, t);
    Tensor update = SelectAt(values, 1, t);
    if (rates) {
      // Decaying the key instead recalls the same, and the state is written only once.
      const Tensor recalled = Recall(state, decay ? key * SelectAt(decay, 1, t) : key);
      update = Unsqueeze(SelectAt(rates, 1, t), 2) * (update - recalled);
    }
    if (decay) state = state * Unsqueeze(SelectAt(decay, 1, t), 3);
    state = state + Unsqueeze(key, 3) * Unsqueeze(update, 2);
    LoopStep step = {
        {state, Append(carries[1], Recall(Unsqueeze(state, 2), SelectAt(queries, 1, t)))}};
    if (keeps_states) step.carries.push_back(Append(carries[2], state));
    return step;
  });
  return {Reshape(StackElements(c, last[1], 1), {batch, time, readers, width}),
          Tensor(c, last[0].value), keeps_states ? StackElements(c, last[2], 1) : Tensor()};
}

}  // namespace limber::ops
