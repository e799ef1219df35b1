// The order in which the nodes of a tree can be computed in batches.

#ifndef LIMBER_COMPILER_RELAY_SCHEDULE_H_
#define LIMBER_COMPILER_RELAY_SCHEDULE_H_

#include <vector>

#include "compiler/relay/context.h"

namespace limber::relay {

// The fields that hold a node's children, which are numbered in this order.
struct ChildFields {
  ChildFields(Context& context, const Constructor& constructor, const Type& tree);

  std::vector<int> subtrees;
  std::vector<int> lists;
};

// A tree's nodes, numbered breadth first, and an order in which to compute them.
struct Schedule {
  ir::Value* nodes = nullptr;
  ops::Tensor first_child;  // A node's children have consecutive numbers.
  // The nodes by height and then by constructor, so that each run of equal keys is one batch.
  ops::Tensor order;
  ops::Tensor batch_ends;
  ops::Tensor place;  // Of each node in `order`.
};

Schedule ScheduleTree(Context& context, const Term& root);

// Branches to what `body` builds for the constructor that has this tag, from `first` on.
Term ForConstructor(Context& context, const Adt& adt, const Dim& tag,
                    absl::FunctionRef<Term(const Constructor&)> body, int first = 0);

}  // namespace limber::relay

#endif  // LIMBER_COMPILER_RELAY_SCHEDULE_H_
