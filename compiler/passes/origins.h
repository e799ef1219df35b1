// What an iteration can make of a carry.

#ifndef LIMBER_COMPILER_PASSES_ORIGINS_H_
#define LIMBER_COMPILER_PASSES_ORIGINS_H_

#include "absl/functional/function_ref.h"
#include "compiler/passes/editing.h"

namespace limber::passes {

// Visits, once each, what `value` is on some path through the branches and inner loops that yield
// it, until `visit` gives true. It comes with what `start` is called there: inside a loop that is
// given `start`, the carry's name. A branch that only skips a loop of no iterations is no path.
// Of the branches in `taken`, only that side counts.
bool AnyOrigin(const ir::Value* value, const ir::Value* start,
               absl::FunctionRef<bool(const ir::Value* origin, const ir::Value* start)> visit,
               const Path& taken = {});

}  // namespace limber::passes

#endif  // LIMBER_COMPILER_PASSES_ORIGINS_H_
