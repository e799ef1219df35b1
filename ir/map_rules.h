// The rules of rewrite_rules.h for elementwise ops.

#ifndef LIMBER_IR_MAP_RULES_H_
#define LIMBER_IR_MAP_RULES_H_

#include "ir/builder.h"

namespace limber::ir {

// Gives null to decline.
Value* SimplifyMap(Builder& builder, MapOp map);

}  // namespace limber::ir

#endif  // LIMBER_IR_MAP_RULES_H_
