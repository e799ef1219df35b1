// Patterns over values, so that a pass can state the shape that it looks for:
//
//   Value *x = nullptr, *e = nullptr;
//   if ((e & Exp(x - x)).Matches(value)) ...
//
// They need to know only the canonical forms of rewrite_rules.h.

#ifndef LIMBER_IR_PATTERN_H_
#define LIMBER_IR_PATTERN_H_

#include <functional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "ir/ops.h"

namespace limber::ir::pattern {

class Pattern {
 public:
  // Tries each way in which a value can match until `rest`, the remainder of the match, succeeds.
  using Rest = absl::FunctionRef<bool()>;
  using Matcher = std::function<bool(Value*, Rest)>;

  explicit Pattern(Matcher matcher) : matcher_(std::move(matcher)) {}
  // NOLINTBEGIN(google-explicit-constructor)
  // Any value if the variable is null, which it is then set to, and else only that value. The
  // variable must outlive the pattern.
  Pattern(Value*& variable);
  // A constant that is this number everywhere.
  Pattern(double number);
  // NOLINTEND(google-explicit-constructor)

  // After a failure, the variables are as they were.
  bool Matches(Value* value) const {
    return Match(value, [] { return true; });
  }
  bool Match(Value* value, Rest rest) const { return matcher_(value, rest); }

 private:
  Matcher matcher_;
};

// One value matches both, or either, with the first preferred.
Pattern operator&(Pattern a, Pattern b);
Pattern operator|(Pattern a, Pattern b);

Pattern Such(std::function<bool(const Value*)> predicate);
Pattern Anything();
// A constant that is one number everywhere.
Pattern Splat();
Pattern MadeBy(OpKind kind);

// The arguments of a commutative function match in either order.
Pattern Map(ScalarFn fn, std::vector<Pattern> arguments);
inline Pattern operator-(Pattern a, Pattern b) {
  return Map(ScalarFn::kSub, {std::move(a), std::move(b)});
}
inline Pattern operator*(Pattern a, Pattern b) {
  return Map(ScalarFn::kMul, {std::move(a), std::move(b)});
}
inline Pattern operator/(Pattern a, Pattern b) {
  return Map(ScalarFn::kDiv, {std::move(a), std::move(b)});
}
inline Pattern Exp(Pattern x) { return Map(ScalarFn::kExp, {std::move(x)}); }
inline Pattern Where(Pattern condition, Pattern a, Pattern b) {
  return Map(ScalarFn::kSelect, {std::move(condition), std::move(a), std::move(b)});
}

Pattern MatMul(Pattern lhs, Pattern rhs);
Pattern Pad(Pattern source, Pattern fill);
// A reduction of the last axis alone.
Pattern ReduceRows(ScalarFn fn, Pattern source);

// `inner` under any number of views and reshapes, of those that `admits` if it is given.
Pattern Rearranged(Pattern inner, bool (*admits)(const Op&) = nullptr);

}  // namespace limber::ir::pattern

#endif  // LIMBER_IR_PATTERN_H_
