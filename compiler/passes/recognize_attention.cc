// Puts attention together from its parts, so that a back end can be offered it whole:
//
//   softmax(where(mask, (q @ k) * s + bias, -inf)) @ v   =>   attention(q, k, v, s, bias, mask,
//   -inf)
//
// The scale, the biases, the masks and any cap are kept in their order, as adjustments of the
// scores.

#include <algorithm>
#include <optional>

#include "compiler/fusion/position.h"
#include "compiler/passes/editing.h"
#include "compiler/passes/idioms.h"
#include "compiler/passes/passes.h"

namespace limber::passes {
namespace {

using ir::AttentionOp;
using ir::Value;

constexpr int kMaxSteps = 10;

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

// The view that makes `value`, if it maps rows to rows and columns to columns, as a broadcast does.
ir::ViewOp ViewOfMatrices(Value* value) {
  const auto view = value->MadeBy<ir::ViewOp>();
  if (!view || value->rank() < 2 || view.source()->rank() < 2) return {};
  for (int back = 1; back <= view.source()->rank(); ++back) {
    const auto is_foreign = [&](const Atom& symbol) {
      const int its_back = value->rank() + 1 + symbol.id;
      return symbol.id < 0 && std::min(its_back, 3) != std::min(back, 3);
    };
    if (view.coordinates().end()[-back].AnySymbol(is_foreign)) return {};
  }
  return view;
}

// What makes some scores. Each operand has all their batch elements, under axes of its own.
struct Scoring {
  // Those with the shape of the scores.
  std::vector<Value**> Arguments() {
    std::vector<Value**> found;
    for (auto& [fn, arguments] : adjustments) {
      for (Value*& argument : arguments) {
        if (argument != nullptr) found.push_back(&argument);
      }
    }
    return found;
  }

  std::vector<Value**> Operands() {
    std::vector<Value**> operands = Arguments();
    operands.insert(operands.end(), {&queries, &keys});
    return operands;
  }

  Value* queries;
  Value* keys;
  std::vector<AttentionOp::Adjustment> adjustments = {};
};

// With the batch axes of `like`. A plain matrix serves any batch.
Value* Regrouped(ir::Builder& builder, Value* x, Dims like) {
  if (x->rank() <= 2) return x;
  std::copy(x->dims().end() - 2, x->dims().end(), like.end() - 2);
  return builder.Reshape(x, like);
}

// Makes the scoring give the view of its scores.
void ApplyView(ir::Builder& builder, ir::ViewOp view, Scoring& scoring) {
  const int rank = view.result()->rank();
  // The axis `kept_back` from the end, if any, is the product's depth.
  const auto apply = [&](Value*& x, int kept_back) {
    x = Regrouped(builder, x, view.source()->dims());
    Dims dims = view.result()->dims();
    Dims coordinates(view.coordinates().end() - x->rank(), view.coordinates().end());
    if (kept_back > 0) {
      dims.end()[-kept_back] = x->dims().end()[-kept_back];
      coordinates.end()[-kept_back] = ir::ViewIndex(rank - kept_back);
    }
    x = builder.View(x, dims, coordinates);
  };
  for (Value** argument : scoring.Arguments()) apply(*argument, 0);
  apply(scoring.queries, 1);
  apply(scoring.keys, 2);
}

// Follows `scores` back to the product of queries and keys, and lists what is done on the way.
std::optional<Scoring> FindScoring(ir::Builder& builder, Value* scores, int steps_left) {
  scores = BeforeRegrouping(scores);
  if (const auto product = scores->MadeBy<ir::MatMulOp>()) {
    if (product.rhs()->dtype() != DType::kF32) return std::nullopt;
    return Scoring{product.lhs(), product.rhs()};
  }
  if (steps_left == 0) return std::nullopt;
  if (const ir::ViewOp view = ViewOfMatrices(scores)) {
    std::optional<Scoring> scoring = FindScoring(builder, view.source(), steps_left - 1);
    if (scoring) ApplyView(builder, view, *scoring);
    return scoring;
  }
  const auto map = scores->MadeBy<ir::MapOp>();
  ir::Values arguments = map && CanAdjustScores(map.fn()) ? map.arguments() : ir::Values();
  for (Value*& argument : arguments) {
    if (std::optional<Scoring> scoring = FindScoring(builder, argument, steps_left - 1)) {
      argument = nullptr;
      scoring->adjustments.push_back({map.fn(), arguments});
      return scoring;
    }
  }
  return std::nullopt;
}

ops::Tensor Recognize(ops::Composer& c, ir::MatMulOp mixing) {
  Value *weights = nullptr, *scores = nullptr, *exponentials = nullptr;
  Value* mixed = BeforeRegrouping(mixing.lhs());
  // The weights may be broadcast against the values, but each row must stay whole.
  const ir::ViewOp view = ViewOfMatrices(mixed);
  if (view && view.coordinates().back() == ir::ViewIndex(mixed->rank() - 1) &&
      view.source()->dims().back() == mixed->dims().back())
    mixed = view.source();
  const bool zeroes_nan = NanAsZero(weights).Matches(mixed);
  if (!Softmax(scores, exponentials).Matches(zeroes_nan ? weights : mixed) ||
      mixing.rhs()->dtype() != DType::kF32)
    return {};
  std::optional<Scoring> scoring = FindScoring(c, scores, kMaxSteps);
  if (!scoring) return {};
  if (view) ApplyView(c, view, *scoring);

  // Some exporters merge the batch and the heads for the products, and split them for the masks.
  // All operands take the batch axes of the one with the most, since splitting copies nothing.
  Value* values = mixing.rhs();
  std::vector<Value**> operands = scoring->Operands();
  operands.push_back(&values);
  const Dims finest =
      (*std::ranges::max(operands, {}, [](Value** x) { return (*x)->rank(); }))->dims();
  for (Value** operand : operands) *operand = Regrouped(c, *operand, finest);
  ir::Type type = scoring->queries->type;
  type.dims.back() = values->dims().back();
  return {c, c.CreateOne(AttentionOp::Make(scoring->queries, scoring->keys, values,
                                           scoring->adjustments, zeroes_nan),
                         type)};
}

}  // namespace

void RecognizeAttention(ir::Module& module) { ReplaceEach<ir::MatMulOp>(module, Recognize); }

}  // namespace limber::passes
