#ifndef LIMBER_COMPILER_OPS_LOOP_H_
#define LIMBER_COMPILER_OPS_LOOP_H_

#include "compiler/ops/item.h"

namespace limber::ops {

struct LoopStep {
  Items carries;
  Dim continues = 1;
};
using LoopBody = absl::FunctionRef<LoopStep(const Dim& counter, const Items& carries)>;

// Builds a loop and gives its carries' last values. After a failure it gives their first.
//
// `body` is called several times, and only its last work is kept. The first attempt assumes that
// no extent of a carry ever changes. Each next one makes symbols of those that did, sharing a
// symbol among extents that have changed alike, until the body agrees with what was assumed.
//
// If a carry starts as a placeholder, such as a scalar that the body replaces with a matrix, the
// first iteration is built apart, and the loop of the others is an ordinary one. A carry whose rank
// keeps changing becomes a choice.
Items BuildLoop(Composer& c, const Dim& trip_count, const Dim& condition, const Items& initial,
                LoopBody body);

}  // namespace limber::ops

#endif  // LIMBER_COMPILER_OPS_LOOP_H_
