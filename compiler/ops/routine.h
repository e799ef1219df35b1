#ifndef LIMBER_COMPILER_OPS_ROUTINE_H_
#define LIMBER_COMPILER_OPS_ROUTINE_H_

#include <vector>

#include "compiler/ops/tensor.h"
#include "ir/core/routine.h"

namespace limber::ops {

// Casts to the nearest of the element types that routines are built for.
inline Tensor WidenForRoutine(Tensor x) {
  return IsFloat(x.dtype()) || x.dtype() == DType::kU64 ? Widen(x) : Cast(x, DType::kI64);
}

inline Tensors CallRoutine(Routine routine, const Tensors& operands, Dims parameters,
                           std::vector<ir::Type> types) {
  Composer& c = operands[0].composer();
  ir::Values inputs;
  for (const Tensor& operand : operands) inputs.push_back(operand.value());
  ir::Op op = ir::RoutineOp::Make(routine, std::move(inputs), std::move(parameters));
  Tensors results;
  for (ir::Value* result : c.Create(std::move(op), std::move(types)).values)
    results.emplace_back(c, result);
  return results;
}

}  // namespace limber::ops

#endif  // LIMBER_COMPILER_OPS_ROUTINE_H_
