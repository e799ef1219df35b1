// Tensors whose rank depends on the data. No op computes with one: a front end branches on the
// presence of its alternatives until one is left.

#ifndef LIMBER_COMPILER_OPS_CHOICE_H_
#define LIMBER_COMPILER_OPS_CHOICE_H_

#include "compiler/ops/item.h"

namespace limber::ops {

// A choice among those alternatives that the scope's facts allow, or a tensor if only one is left.
Item ChoiceAmong(const Composer& c, Items alternatives);
// The same for the alternatives of an item. Anything but a choice stays as it is.
Item Narrowed(const Composer& c, const Item& item);

// What `use` makes of a tensor, or of whichever alternative of a choice is present.
Item WithEachRank(Composer& c, const Item& item, absl::FunctionRef<Item(Tensor)> use);

// What `make` gives for the one of `ranks` that `rank` turns out to be.
Item SwitchOnRank(Composer& c, const Dim& rank, const Ranks& ranks,
                  absl::FunctionRef<Item(int)> make);

// Box and Unbox for a tensor or a choice, with the rank as the record's tag. The elements of lists
// and the inputs of a model have such tags. That the tag is one of `ranks` is taken on trust.
ir::Value* BoxAnyRank(Composer& c, const Item& item);
Item UnboxAnyRank(Composer& c, ir::Value* record, DType dtype, const Ranks& ranks);

}  // namespace limber::ops

#endif  // LIMBER_COMPILER_OPS_CHOICE_H_
