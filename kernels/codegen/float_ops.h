// The steps that the inline math functions are written in. Each takes scalars or vectors.

#ifndef LIMBER_KERNELS_CODEGEN_FLOAT_OPS_H_
#define LIMBER_KERNELS_CODEGEN_FLOAT_OPS_H_

#include "kernels/codegen/emitter.h"

namespace limber::kernels::codegen {

inline llvm::Value* Number(llvm::Value* model, double value) {
  return llvm::ConstantFP::get(model->getType(), value);
}

inline llvm::Value* Infinity(llvm::Value* model) {
  return llvm::ConstantFP::getInfinity(model->getType());
}

inline llvm::Value* NotANumber(llvm::Value* model) {
  return llvm::ConstantFP::getNaN(model->getType());
}

inline llvm::Value* BitsOf(Emitter& e, llvm::Value* x) {
  return e.CreateBitCast(x, Emitter::Like(x, e.getIntNTy(x->getType()->getScalarSizeInBits())));
}

inline llvm::Value* Abs(Emitter& e, llvm::Value* x) {
  return e.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, x);
}

inline llvm::Value* Sqrt(Emitter& e, llvm::Value* x) {
  return e.CreateUnaryIntrinsic(llvm::Intrinsic::sqrt, x);
}

// False for NaN, as are all ordered comparisons.
inline llvm::Value* IsAbove(Emitter& e, llvm::Value* x, double bound) {
  return e.CreateFCmpOLT(Number(x, bound), x);
}
inline llvm::Value* IsBelow(Emitter& e, llvm::Value* x, double bound) {
  return e.CreateFCmpOGT(Number(x, bound), x);
}

// NaN passes through these two.
inline llvm::Value* AtMost(Emitter& e, llvm::Value* x, double high) {
  return e.CreateSelect(IsAbove(e, x, high), Number(x, high), x);
}
inline llvm::Value* Clamp(Emitter& e, llvm::Value* x, double low, double high) {
  return AtMost(e, e.CreateSelect(IsBelow(e, x, low), Number(x, low), x), high);
}

// The constant term comes first.
inline llvm::Value* Polynomial(Emitter& e, llvm::Value* x, llvm::ArrayRef<double> coefficients) {
  llvm::Value* sum = Number(x, coefficients.back());
  for (const double coefficient : llvm::reverse(coefficients.drop_back()))
    sum = e.MultiplyAdd(sum, x, Number(x, coefficient));
  return sum;
}

// x + x^3 * p(x^2), whose last step alone rounds at the scale of x.
inline llvm::Value* OddSeries(Emitter& e, llvm::Value* x, llvm::ArrayRef<double> p) {
  llvm::Value* square = e.CreateFMul(x, x);
  return e.MultiplyAdd(e.CreateFMul(x, square), Polynomial(e, square, p), x);
}

// Sets the lanes of `result` in which `condition` holds. `compute` runs only if there are any.
inline void Amend(Emitter& e, llvm::AllocaInst* result, llvm::Value* condition,
                  absl::FunctionRef<llvm::Value*()> compute) {
  e.Rarely(condition->getType()->isVectorTy() ? e.CreateOrReduce(condition) : condition, [&] {
    llvm::Value* before = e.Get(result);
    e.Set(result, e.CreateSelect(condition, compute(), before));
  });
}

}  // namespace limber::kernels::codegen

#endif  // LIMBER_KERNELS_CODEGEN_FLOAT_OPS_H_
