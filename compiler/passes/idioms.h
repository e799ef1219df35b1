// Patterns for the parts of attention, in whatever way an exporter spells them.

#ifndef LIMBER_COMPILER_PASSES_IDIOMS_H_
#define LIMBER_COMPILER_PASSES_IDIOMS_H_

#include "ir/pattern.h"

namespace limber::passes {

// Whether a view or a reshape only chooses and arranges whole rows, which run along the last axis.
bool KeepsRows(const ir::Op& op);

// `inner` under any number of those.
ir::pattern::Pattern SameRows(ir::pattern::Pattern inner);

// The softmax of the rows of `x`. `exponentials` are what is divided by their sum.
ir::pattern::Pattern Softmax(ir::Value*& x, ir::Value*& exponentials);

// where(isnan(x), 0, x).
ir::pattern::Pattern NanAsZero(ir::Value*& x);

}  // namespace limber::passes

#endif  // LIMBER_COMPILER_PASSES_IDIOMS_H_
