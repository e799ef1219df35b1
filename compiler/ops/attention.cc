#include "compiler/ops/attention.h"

#include <algorithm>

#include "compiler/ops/reduce.h"

namespace limber::ops {

Tensor Decompose(Composer& c, ir::AttentionOp attention) {
  ir::Value* scores = c.MatMul(attention.queries(), attention.keys());
  std::vector<ir::AttentionOp::Adjustment> adjustments = *attention.adjustments();
  for (auto& [fn, arguments] : adjustments) {
    std::ranges::replace(arguments, nullptr, scores);
    scores = c.Map(fn, arguments);
  }
  Tensor weights = Softmax({c, scores}, {scores->rank() - 1});
  if (attention.zeroes_nan()) weights = Where(IsNan(weights), 0, weights);
  return {c, c.MatMul(weights.value(), attention.values())};
}

}  // namespace limber::ops
