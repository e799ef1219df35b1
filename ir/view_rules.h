// The rules of rewrite_rules.h for ops that rearrange elements. Each gives null to decline.

#ifndef LIMBER_IR_VIEW_RULES_H_
#define LIMBER_IR_VIEW_RULES_H_

#include "ir/builder.h"

namespace limber::ir {

Value* SimplifyView(Builder& builder, ViewOp view);
Value* SimplifyReshape(Builder& builder, ReshapeOp reshape);
Value* SimplifyConcat(Builder& builder, ConcatOp concat);
Value* SimplifyGather(Builder& builder, GatherOp gather);

}  // namespace limber::ir

#endif  // LIMBER_IR_VIEW_RULES_H_
