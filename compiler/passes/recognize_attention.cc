// Puts attention together from its parts, so that a back end can be offered it whole:
//
//   softmax(where(mask, (q @ k) * s + bias, -inf)) @ v   =>   attention(q, k, v, s, bias, mask,
//   -inf)
//
// The scale, the biases, the masks and any cap are kept in their order, as adjustments of the
// scores.

#include <algorithm>

#include "compiler/fusion/position.h"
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

// The tensor that `value` is a reshape of, if that changes only the batch axes. Else `value`.
Value* BeforeRegrouping(Value* value) {
  Value* source = value;
  if (const auto reshape = value->MadeBy<ir::ReshapeOp>()) source = reshape.source();
  if (const auto view = value->MadeBy<ir::ViewOp>()) {
    const std::optional<fusion::Strided> run = fusion::ContiguousOf(value);
    if (run && run->base == view.source() && Product(run->base->dims()) == Product(value->dims()))
      source = run->base;
  }
  const bool keeps_matrices =
      value->rank() > 2 && source->rank() > 2 &&
      std::equal(value->dims().end() - 2, value->dims().end(), source->dims().end() - 2);
  return keeps_matrices ? source : value;
}

// Follows `scores` back to the product of queries and keys, and lists what is done on the way.
ir::MatMulOp FindProduct(Value* scores, int steps_left,
                         std::vector<AttentionOp::Adjustment>& adjustments) {
  scores = BeforeRegrouping(scores);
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
  Value* mixed = BeforeRegrouping(mixing.lhs());
  const bool zeroes_nan = NanAsZero(weights).Matches(mixed);
  if (!Softmax(scores, exponentials).Matches(zeroes_nan ? weights : mixed)) return {};
  std::vector<AttentionOp::Adjustment> adjustments;
  const ir::MatMulOp scoring = FindProduct(scores, kMaxAdjustments, adjustments);
  if (!scoring || scoring.rhs()->dtype() != DType::kF32 || mixing.rhs()->dtype() != DType::kF32)
    return {};

  // Some exporters merge the batch and the heads for the products, and split them for the masks.
  // All operands take the batch axes of the one with the most, since splitting copies nothing.
  Value *queries = scoring.lhs(), *keys = scoring.rhs(), *values = mixing.rhs();
  std::vector<Value**> operands = {&queries, &keys, &values};
  for (auto& [fn, arguments] : adjustments) {
    for (Value*& argument : arguments) operands.push_back(&argument);
  }
  std::erase_if(operands,
                [](Value** operand) { return *operand == nullptr || (*operand)->rank() <= 2; });
  Dims dims;
  for (Value** operand : operands)
    dims = (*operand)->rank() > Count(dims) ? (*operand)->dims() : dims;
  for (Value** operand : operands) {
    std::copy((*operand)->dims().end() - 2, (*operand)->dims().end(), dims.end() - 2);
    *operand = c.Reshape(*operand, dims);
  }
  ir::Type type = queries->type;
  type.dims.back() = values->dims().back();
  return {c, c.CreateOne(AttentionOp::Make(queries, keys, values, adjustments, zeroes_nan), type)};
}

}  // namespace

void RecognizeAttention(ir::Module& module) { ReplaceEach<ir::MatMulOp>(module, Recognize); }

}  // namespace limber::passes
