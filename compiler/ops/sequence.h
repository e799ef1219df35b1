// Sequences of tensors. Positions may be negative, to count from the end, and are checked.

#ifndef LIMBER_COMPILER_OPS_SEQUENCE_H_
#define LIMBER_COMPILER_OPS_SEQUENCE_H_

#include <optional>

#include "compiler/ops/item.h"

namespace limber::ops {

// A list that remembers its elements, of which there is at least one, all of one type. While its
// positions are constants, each keeps its own rank and shape.
Item ListOf(Composer& c, Items elements);
Item AsList(Composer& c, const Item& sequence);

Dim Length(Composer& c, const Item& sequence);
// An element is a tensor or a choice.
Item ItemAt(Composer& c, const Item& sequence, const Dim& position);
Item Insert(Composer& c, const Item& sequence, const Item& element, const Dim& position);
Item Erase(Composer& c, const Item& sequence, const Dim& position);

// The same for a tensor. It is an error to take one from a sequence of mixed ranks.
Tensor ElementAt(Composer& c, const Item& sequence, const Dim& position);
Item Insert(const Item& sequence, Tensor element, const Dim& position);
Item Append(const Item& sequence, Tensor element);

// Checks that the elements have one rank, and gives what `use` makes of a sequence of that rank.
Item WithOneRank(Composer& c, const Item& sequence, absl::FunctionRef<Item(const Item&)> use);

// Join elements of one rank along a new axis, or along one of their own. With no elements, that
// axis is empty, and so is every other whose size is not known.
Tensor StackElements(Composer& c, const Item& sequence, int axis);
Tensor ConcatElements(Composer& c, const Item& sequence, int axis);

}  // namespace limber::ops

#endif  // LIMBER_COMPILER_OPS_SEQUENCE_H_
