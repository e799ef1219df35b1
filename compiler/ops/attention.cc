#include "compiler/ops/attention.h"

#include <algorithm>

#include "compiler/ops/reduce.h"
#include "compiler/ops/shape.h"

namespace limber::ops {

Tensor SplitHeads(Tensor x, const Dim& heads) {
  const Dim depth = FloorDiv(x.dim(2), heads);
  x.composer().Require(
      Equal(heads * depth, x.dim(2)),
      Message::Of("cannot divide a width of ", x.dim(2), " among ", heads, " heads"));
  return MoveAxis(Reshape(x, {x.dim(0), x.dim(1), heads, depth}), 2, 1);
}

Tensor MergeHeads(Tensor x) {
  return Reshape(MoveAxis(x, 1, 2), {x.dim(0), x.dim(2), x.dim(1) * x.dim(3)});
}

Tensor RepeatHeads(Tensor x, const Dim& query_heads) {
  if (x.dim(1) == query_heads) return x;
  const Dim group = FloorDiv(query_heads, x.dim(1));
  x.composer().Require(
      Equal(group * x.dim(1), query_heads),
      Message::Of("cannot share ", x.dim(1), " key heads among ", query_heads, " query heads"));
  return ViewAlong(x, 1, query_heads, [&](const Dim& head) { return FloorDiv(head, group); });
}

Tensor InverseRoot(Tensor like, const Dim& depth) {
  return 1 / Sqrt(Cast(FromDim(like.composer(), depth), like.dtype()));
}

Tensor Rotate(Tensor x, Tensor cos, Tensor sin, bool interleaved) {
  const Dim half = cos.dim(-1);
  const Dim turned = 2 * half;
  x.composer().Require(LessEqual(turned, x.dim(3)),
                       Message::Of("cannot turn ", turned, " of a head's ", x.dim(3), " values"));
  for (Tensor* table : {&cos, &sin})
    *table = Unsqueeze(BroadcastTo(*table, {x.dim(0), x.dim(2), half}), 1);
  const auto part = [&](int which) {
    return ViewAlong(x, 3, half,
                     [&](const Dim& i) { return interleaved ? 2 * i + which : i + which * half; });
  };
  Tensors pieces = {cos * part(0) - sin * part(1), sin * part(0) + cos * part(1)};
  if (interleaved) pieces = {Reshape(Stack(pieces, 4), Concatenated({x.dims(0, 3), {turned}}))};
  pieces.push_back(Narrow(x, 3, turned, x.dim(3) - turned));
  return Concat(pieces, 3);
}

ir::Value* ScoresOf(ir::Builder& builder, ir::AttentionOp attention) {
  ir::Value* scores = builder.MatMul(attention.queries(), attention.keys());
  std::vector<ir::AttentionOp::Adjustment> adjustments = *attention.adjustments();
  for (auto& [fn, arguments] : adjustments) {
    std::ranges::replace(arguments, nullptr, scores);
    scores = builder.Map(fn, arguments);
  }
  return scores;
}

Tensor Decompose(Composer& c, ir::AttentionOp attention) {
  ir::Value* scores = ScoresOf(c, attention);
  Tensor weights = Softmax({c, scores}, {scores->rank() - 1});
  if (attention.zeroes_nan()) weights = Where(IsNan(weights), 0, weights);
  return {c, c.MatMul(weights.value(), attention.values())};
}

}  // namespace limber::ops
