#ifndef LIMBER_IR_LAYOUT_RULES_H_
#define LIMBER_IR_LAYOUT_RULES_H_

#include "ir/builder.h"

namespace limber::ir {

// Whether the value is a view, of rank 3 or more, whose axis 1 is the contiguous one.
bool HasChannelsLast(const Value* value);

// Does the op in the layout of its transposed operands, and transposes the result. A network of
// convolutions thus keeps its channels last, with each activation fused into the one before.
// Gives null to decline.
Value* SinkTranspose(Builder& builder, const Op& op);

}  // namespace limber::ir

#endif  // LIMBER_IR_LAYOUT_RULES_H_
