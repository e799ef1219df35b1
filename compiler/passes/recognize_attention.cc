// Puts attention together from its parts, so that a back end can be offered it whole:
//
//   softmax(where(mask, (q @ k) * s + bias, -inf)) @ v   =>   attention(q, k, v, s, bias, mask,
//   -inf)
//
// The scale, the biases, the masks and any cap are kept in their order, as adjustments of the
// scores.

#include "compiler/passes/editing.h"
#include "compiler/passes/idioms.h"
#include "compiler/passes/passes.h"

namespace limber::passes {
namespace {

using ir::AttentionOp;
using ir::Value;

constexpr int kMaxAdjustments = 8;

bool CanAdjustScores(ScalarFn fn) {
  using enum ScalarFn;
  return fn == kAdd || fn == kSub || fn == kMul || fn == kDiv || fn == kSelect || fn == kTanh ||
         fn == kMin || fn == kMax;
}

// Follows `scores` back to the product of queries and keys, and lists what is done on the way.
ir::MatMulOp FindProduct(Value* scores, int steps_left,
                         std::vector<AttentionOp::Adjustment>& adjustments) {
  const auto map = scores->MadeBy<ir::MapOp>();
  if (!map || !CanAdjustScores(map.fn()) || steps_left == 0) return scores->MadeBy<ir::MatMulOp>();
  ir::Values arguments = map.arguments();
  for (Value*& argument : arguments) {
    if (const ir::MatMulOp product = FindProduct(argument, steps_left - 1, adjustments)) {
      argument = nullptr;
      adjustments.push_back({map.fn(), arguments});
      return product;
    }
  }
  return {};
}

ops::Tensor Recognize(ops::Composer& c, ir::MatMulOp mixing) {
  Value *weights = nullptr, *scores = nullptr, *exponentials = nullptr;
  const bool zeroes_nan = NanAsZero(weights).Matches(mixing.lhs());
  if (!Softmax(scores, exponentials).Matches(zeroes_nan ? weights : mixing.lhs())) return {};
  std::vector<AttentionOp::Adjustment> adjustments;
  const ir::MatMulOp scoring = FindProduct(scores, kMaxAdjustments, adjustments);
  if (!scoring) return {};
  return {c, c.CreateOne(AttentionOp::Make(scoring.lhs(), scoring.rhs(), mixing.rhs(), adjustments,
                                           zeroes_nan),
                         mixing.result()->type)};
}

}  // namespace

void RecognizeAttention(ir::Module& module) { ReplaceEach<ir::MatMulOp>(module, Recognize); }

}  // namespace limber::passes
