#ifndef LIMBER_COMPILER_FUSION_WEIGHTS_H_
#define LIMBER_COMPILER_FUSION_WEIGHTS_H_

#include "ir/ops.h"
#include "kernels/description.h"

namespace limber::fusion {

bool IsFinite(ir::ConstantOp constant);

// Sets what a product may take for granted of its rows and of its weights, which are in panels.
void NoteShortcuts(ir::Value* rows, ir::ConstantOp panels, kernels::Product& product);

}  // namespace limber::fusion

#endif  // LIMBER_COMPILER_FUSION_WEIGHTS_H_
