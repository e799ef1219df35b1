#ifndef LIMBER_IR_REWRITE_RULES_H_
#define LIMBER_IR_REWRITE_RULES_H_

#include <optional>

#include "ir/builder.h"

namespace limber::ir {

// Local algebra: builds something simpler with the same results as `op`, or declines. The rules
// keep infinities and NaN, but not the sign of a zero or the order of a sum.
//
// They also bring exporters' spellings to the canonical forms that patterns rely on:
//
//   a chain of slices, transposes and broadcasts       one view
//   expand and reshape, tile, gather of 0, 0, 1, 1     a view at div(i, n) or mod(i, n)
//   2 * x, max(0, x), x / 4                            x * 2, max(x, 0), x * 0.25
//   x + -y, x + y * -1                                 x - y
//   pow(x, -1), 1 / broadcast(x)                       1 / x, broadcast(1 / x)
//   where(not c, a, b), where(x < 0, 0, x)             where(c, b, a), max(x, 0)
//
// x / s and x * (1 / s) both stay, since they round differently: floor(49 * (1 / 49)) is 0.
std::optional<Bundle> ApplyRewriteRules(Builder& builder, const Op& op);

}  // namespace limber::ir

#endif  // LIMBER_IR_REWRITE_RULES_H_
