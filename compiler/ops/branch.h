#ifndef LIMBER_COMPILER_OPS_BRANCH_H_
#define LIMBER_COMPILER_OPS_BRANCH_H_

#include <optional>

#include "compiler/ops/item.h"

namespace limber::ops {

// One side of an `if`, built in a scope of its own.
struct Branch {
  ir::Builder::Scope* scope;
  Items results = {};
  // Why it could not be built, which becomes an error at run time if it is taken.
  std::optional<Composer::Failure> failure = {};
};

// A scope inside the current one, in which the condition is known to hold.
ir::Builder::Scope* OpenBranch(Composer& c, const Dim& condition);

// Builds the `if` in the current scope. Extents that differ between the sides become formulas or
// symbols, and ranks that differ make a choice. It fails if both sides did.
Items JoinBranches(Composer& c, const Dim& condition, const Branch& then_branch,
                   const Branch& else_branch);

// Builds only the side that runs, if that is known.
Items BuildIf(Composer& c, const Dim& condition, absl::FunctionRef<Items()> then_body,
              absl::FunctionRef<Items()> else_body);

}  // namespace limber::ops

#endif  // LIMBER_COMPILER_OPS_BRANCH_H_
