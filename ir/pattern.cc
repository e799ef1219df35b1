#include "ir/pattern.h"

#include "ir/analysis.h"

namespace limber::ir::pattern {
namespace {

using Rest = Pattern::Rest;

bool MatchEach(absl::Span<const Pattern> patterns, absl::Span<Value* const> values, Rest rest) {
  if (patterns.empty()) return rest();
  return patterns.front().Match(
      values.front(), [&] { return MatchEach(patterns.subspan(1), values.subspan(1), rest); });
}

Pattern OnOperands(OpKind kind, std::vector<Pattern> operands) {
  return Pattern([kind, operands = std::move(operands)](Value* value, Rest rest) {
    const Op* op = value->DefinedBy(kind);
    return op && MatchEach(operands, op->operands, rest);
  });
}

}  // namespace

Pattern::Pattern(Value*& variable)
    : matcher_([&variable](Value* value, Rest rest) {
        if (variable != nullptr) return variable == value && rest();
        variable = value;
        if (rest()) return true;
        variable = nullptr;
        return false;
      }) {}

Pattern::Pattern(double number)
    : Pattern(Such([number](const Value* value) { return IsSplatOf(value, number); })) {}

Pattern operator&(Pattern a, Pattern b) {
  return Pattern([a = std::move(a), b = std::move(b)](Value* value, Rest rest) {
    return a.Match(value, [&] { return b.Match(value, rest); });
  });
}

Pattern operator|(Pattern a, Pattern b) {
  return Pattern([a = std::move(a), b = std::move(b)](Value* value, Rest rest) {
    return a.Match(value, rest) || b.Match(value, rest);
  });
}

Pattern Such(std::function<bool(const Value*)> predicate) {
  return Pattern([predicate = std::move(predicate)](Value* value, Rest rest) {
    return predicate(value) && rest();
  });
}

Pattern Anything() {
  return Such([](const Value*) { return true; });
}

Pattern Splat() {
  return Such([](const Value* value) { return AsSplat(value).has_value(); });
}

Pattern MadeBy(OpKind kind) { return OnOperands(kind, {}); }

Pattern Map(ScalarFn fn, std::vector<Pattern> arguments) {
  return Pattern([fn, arguments = std::move(arguments)](Value* value, Rest rest) {
    const auto map = value->MadeBy<MapOp>();
    if (!map || map.fn() != fn) return false;
    const Values& given = map.arguments();
    return MatchEach(arguments, given, rest) ||
           (IsCommutative(fn) && MatchEach(arguments, {given.back(), given.front()}, rest));
  });
}

Pattern MatMul(Pattern lhs, Pattern rhs) {
  return OnOperands(OpKind::kMatMul, {std::move(lhs), std::move(rhs)});
}

Pattern Pad(Pattern source, Pattern fill) {
  return OnOperands(OpKind::kPad, {std::move(source), std::move(fill)});
}

Pattern ReduceRows(ScalarFn fn, Pattern source) {
  return Pattern([fn, source = std::move(source)](Value* value, Rest rest) {
    const auto reduce = value->MadeBy<ReduceOp>();
    return reduce && reduce.fn() == fn && reduce.axes() == std::vector{value->rank()} &&
           source.Match(reduce.source(), rest);
  });
}

Pattern Rearranged(Pattern inner, bool (*admits)(const Op&)) {
  return Pattern([inner = std::move(inner), admits](Value* value, Rest rest) {
    while (!inner.Match(value, rest)) {
      const auto view = value->MadeBy<ViewOp>();
      const auto reshape = value->MadeBy<ReshapeOp>();
      if ((!view && !reshape) || (admits && !admits(*value->def))) return false;
      value = view ? view.source() : reshape.source();
    }
    return true;
  });
}

}  // namespace limber::ir::pattern
