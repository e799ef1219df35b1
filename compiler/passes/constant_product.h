#ifndef LIMBER_COMPILER_PASSES_CONSTANT_PRODUCT_H_
#define LIMBER_COMPILER_PASSES_CONSTANT_PRODUCT_H_

#include "compiler/passes/weight_matrix.h"
#include "support/bytes.h"

namespace limber::passes {

// The float32 elements of `lhs @ rhs`, row by row. They are the same on every machine.
Bytes MultiplyConstants(const WeightMatrix& lhs, const WeightMatrix& rhs);

}  // namespace limber::passes

#endif  // LIMBER_COMPILER_PASSES_CONSTANT_PRODUCT_H_
