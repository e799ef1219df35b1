#include "ir/map_rules.h"

#include <algorithm>
#include <cmath>

#include "ir/analysis.h"
#include "ir/core/dim_math.h"
#include "ir/pattern.h"

namespace limber::ir {
namespace {

using enum ScalarFn;

Value* Filled(Builder& builder, const Value* like, double number) {
  return builder.Splat(builder.Constant(Scalar::FromDouble(like->dtype(), number)), like->dims());
}

// 1 / divisor, if multiplying by that rounds no differently.
std::optional<double> ExactReciprocal(const Value* divisor) {
  const std::optional<Scalar> splat = IsFloat(divisor->dtype()) ? AsSplat(divisor) : std::nullopt;
  int exponent = 0;
  if (!splat || std::abs(std::frexp(splat->ToDouble(), &exponent)) != 0.5 ||
      std::abs(exponent) > 100)
    return std::nullopt;
  return 1 / splat->ToDouble();
}

// The argument of `value`, if that is `fn` of it.
Value* Under(ScalarFn fn, const Value* value) {
  const auto map = value->MadeBy<MapOp>();
  return map && map.fn() == fn ? map.arguments().front() : nullptr;
}

Value* SimplifyPower(Builder& builder, Value* base, const Value* exponent) {
  if (IsSplatOf(exponent, 1)) return base;
  if (IsSplatOf(exponent, -1)) return builder.Map(kDiv, {Filled(builder, base, 1), base});
  if (IsSplatOf(exponent, 2)) return builder.Map(kMul, {base, base});
  return IsSplatOf(exponent, 3) ? builder.Map(kMul, {builder.Map(kMul, {base, base}), base})
                                : nullptr;
}

Value* SimplifySelect(Builder& builder, MapOp select) {
  Value* condition = select.arguments()[0];
  Value* a = select.arguments()[1];
  Value* b = select.arguments()[2];
  if (AsSplat(condition)) return IsSplatOf(condition, 0) ? b : a;
  if (Value* opposite = Under(kNot, condition)) return builder.Map(kSelect, {opposite, b, a});
  // where(b < 0, 0, b)
  const bool rectifies = IsSplatOf(a, 0) && pattern::Map(kLess, {b, 0}).Matches(condition);
  return rectifies ? builder.Map(kMax, {b, a}) : nullptr;
}

Value* ApplyAlgebra(Builder& builder, MapOp map) {
  const Type& type = map.result()->type;
  Value* a = map.arguments().front();
  Value* b = map.arguments().back();
  if (std::ranges::all_of(map.arguments(), [](Value* x) { return AsSplat(x).has_value(); })) {
    std::vector<Scalar> scalars;
    for (const Value* argument : map.arguments()) scalars.push_back(*AsSplat(argument));
    Value* scalar = builder.Constant(Evaluate(map.fn(), scalars, type.dtype));
    return type.rank() == 0 ? scalar : builder.Splat(scalar, type.dims);
  }
  if (IsCommutative(map.fn()) && AsSplat(a)) return builder.Map(map.fn(), {b, a});
  switch (map.fn()) {
    case kCast: return a->dtype() == type.dtype ? a : nullptr;
    case kNot:
    case kNeg: return Under(map.fn(), a);
    case kAdd:
      if (Value* negated = Under(kNeg, b)) return builder.Map(kSub, {a, negated});
      if (Value* negated = Under(kNeg, a)) return builder.Map(kSub, {b, negated});
      [[fallthrough]];
    case kSub: return IsSplatOf(b, 0) ? a : nullptr;
    case kMul: return IsSplatOf(b, 1) ? a : IsSplatOf(b, -1) ? builder.Map(kNeg, {a}) : nullptr;
    case kDiv:
      if (const std::optional<double> factor = ExactReciprocal(b))
        return builder.Map(kMul, {a, Filled(builder, b, *factor)});
      return IsSplatOf(b, 1) ? a : nullptr;
    case kMin: return IsSplatOf(b, HUGE_VAL) ? a : nullptr;
    case kMax: return IsSplatOf(b, -HUGE_VAL) ? a : nullptr;
    case kSelect: return SimplifySelect(builder, map);
    case kPow: return SimplifyPower(builder, a, b);
    default: return nullptr;
  }
}

// Whether the view reads all of its source, and only adds axes and broadcasts along them.
bool OnlyBroadcasts(ViewOp view) {
  const Dims& dims = view.result()->dims();
  int next = 0;
  for (int axis = 0; axis < view.source()->rank(); ++axis) {
    const Dim& extent = view.source()->dims()[axis];
    if (extent == 1) continue;
    while (next < Count(dims) && view.coordinates()[axis] != ViewIndex(next)) ++next;
    if (next == Count(dims) || dims[next++] != extent) return false;
  }
  return true;
}

// Work with scalars alone is done before a rearrangement, where it fuses with what made the tensor.
// The scale of attention's queries thus joins their projection. A reciprocal is also taken before a
// broadcast.
Value* SinkRearrangement(Builder& builder, MapOp map) {
  ViewOp view;
  for (const Value* argument : map.arguments()) {
    if (AsSplat(argument)) continue;
    if (view || !argument->MadeBy<ViewOp>()) return nullptr;
    view = argument->MadeBy<ViewOp>();
  }
  Value* base = view.source();
  const bool is_reciprocal = map.fn() == kDiv && IsSplatOf(map.arguments().front(), 1);
  const bool fuses = (base->MadeBy<MapOp>() || base->MadeBy<MatMulOp>()) &&
                     Product(base->dims()) == Product(map.result()->dims());
  if (!fuses && !(is_reciprocal && OnlyBroadcasts(view))) return nullptr;
  Values arguments;
  for (const Value* argument : map.arguments()) {
    const std::optional<Scalar> splat = AsSplat(argument);
    arguments.push_back(splat ? builder.Splat(builder.Constant(*splat), base->dims()) : base);
  }
  return builder.View(builder.Map(map.fn(), arguments, map.result()->dtype()), map.result()->dims(),
                      view.coordinates());
}

}  // namespace

Value* SimplifyMap(Builder& builder, MapOp map) {
  for (const auto rule : {ApplyAlgebra, SinkRearrangement}) {
    if (Value* simpler = rule(builder, map)) return simpler;
  }
  return nullptr;
}

}  // namespace limber::ir
