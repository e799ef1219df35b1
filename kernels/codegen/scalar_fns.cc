#include "kernels/codegen/scalar_fns.h"

#include "kernels/codegen/float_math.h"
#include "kernels/codegen/float_ops.h"
#include "kernels/codegen/trigonometry.h"
#include "kernels/codegen/wide_math.h"
#include "kernels/float_helper.h"
#include "llvm/IR/PatternMatch.h"
#include "support/status.h"

namespace limber::kernels::codegen {
namespace {

using enum ScalarFn;
using llvm::Value;
namespace intrinsic = llvm::Intrinsic;

Value* IntLike(Value* model, int64_t value) {
  return llvm::ConstantInt::getSigned(model->getType(), value);
}
Value* ZeroLike(Value* model) { return llvm::Constant::getNullValue(model->getType()); }

Value* WidenHalf(Emitter& e, Value* bits, DType type) {
  llvm::Type* single = Emitter::Like(bits, e.getFloatTy());
  if (type == DType::kF16)
    return e.CreateFPExt(e.CreateBitCast(bits, Emitter::Like(bits, e.getHalfTy())), single);
  return e.CreateBitCast(e.CreateShl(e.CreateZExt(bits, Emitter::Like(bits, e.getInt32Ty())), 16),
                         single);
}

Value* NarrowToHalf(Emitter& e, Value* x, DType type) {
  llvm::Type* result = Emitter::Like(x, e.getInt16Ty());
  if (type == DType::kF16)
    return e.CreateBitCast(e.CreateFPTrunc(x, Emitter::Like(x, e.getHalfTy())), result);
  Value* bits = e.CreateBitCast(x, Emitter::Like(x, e.getInt32Ty()));
  Value* to_even = e.CreateAdd(e.CreateAnd(e.CreateLShr(bits, 16), 1), IntLike(bits, 0x7fff));
  Value* rounded = e.CreateLShr(e.CreateAdd(bits, to_even), 16);
  return e.CreateTrunc(e.CreateSelect(e.CreateFCmpUNO(x, x), IntLike(bits, 0x7fc0), rounded),
                       result);
}

// LLVM's saturating conversion is scalar on most targets, so this saturates by hand.
Value* FloatToInteger(Emitter& e, Value* x, DType to) {
  llvm::Type* result = Emitter::Like(x, e.TypeOf(to));
  const double low = Scalar::Lowest(to).ToDouble();
  const double high = Scalar::Highest(to).ToDouble();
  x = e.CreateSelect(e.CreateFCmpORD(x, x), x, ZeroLike(x));
  if (SizeOf(to) <= 2) {
    return e.CreateTrunc(e.CreateFPToSI(Clamp(e, x, low, high), Emitter::Like(x, e.getInt32Ty())),
                         result);
  }
  // As a float, `high` may round up, out of the range.
  x = e.CreateSelect(IsBelow(e, x, low), Number(x, low), x);
  return e.CreateSelect(
      e.CreateFCmpOGE(x, Number(x, high)),
      llvm::ConstantInt::get(result, Scalar::Highest(to).bits()),
      IsSignedInteger(to) ? e.CreateFPToSI(x, result) : e.CreateFPToUI(x, result));
}

Value* Cast(Emitter& e, Value* x, DType from, DType to) {
  if (from == to) return x;
  if (IsHalf(from)) return Cast(e, WidenHalf(e, x, from), DType::kF32, to);
  if (IsHalf(to)) return NarrowToHalf(e, Cast(e, x, from, DType::kF32), to);
  if (to == DType::kBool)
    return IsFloat(from) ? e.CreateFCmpUNE(x, ZeroLike(x)) : e.CreateICmpNE(x, ZeroLike(x));
  llvm::Type* result = Emitter::Like(x, e.TypeOf(to));
  if (IsFloat(from)) return IsFloat(to) ? e.CreateFPCast(x, result) : FloatToInteger(e, x, to);
  if (!IsFloat(to)) return e.CreateIntCast(x, result, IsSignedInteger(from));
  return IsSignedInteger(from) ? e.CreateSIToFP(x, result) : e.CreateUIToFP(x, result);
}

// CPUs divide no vectors of integers, but float64 is exact enough for 32 bits. LLVM turns a
// division by a constant into a product.
Value* Quotient(Emitter& e, Value* a, Value* b, bool is_signed) {
  llvm::Type* type = a->getType();
  if (!type->isVectorTy() || type->getScalarSizeInBits() > 32 || llvm::isa<llvm::Constant>(b))
    return is_signed ? e.CreateSDiv(a, b) : e.CreateUDiv(a, b);
  llvm::Type* wide = Emitter::Like(a, e.getDoubleTy());
  if (is_signed)
    return e.CreateFPToSI(e.CreateFDiv(e.CreateSIToFP(a, wide), e.CreateSIToFP(b, wide)), type);
  return e.CreateFPToUI(e.CreateFDiv(e.CreateUIToFP(a, wide), e.CreateUIToFP(b, wide)), type);
}

Value* Divide(Emitter& e, ScalarFn fn, Value* a, Value* b, bool is_signed) {
  const bool quotient = fn == kDiv || fn == kFloorDiv;
  // LLVM does not see through the correction below that these are a shift and a mask.
  const llvm::APInt* power = nullptr;
  if (is_signed && (fn == kFloorDiv || fn == kFloorMod) &&
      llvm::PatternMatch::match(b, llvm::PatternMatch::m_Power2(power)) && !power->isNegative()) {
    return quotient ? e.CreateAShr(a, power->logBase2()) : e.CreateAnd(a, *power - 1);
  }
  // The hardware traps on these two divisors, so it divides by 1 instead.
  Value* by_zero = e.CreateICmpEQ(b, ZeroLike(b));
  Value* by_minus_one = is_signed ? e.CreateICmpEQ(b, IntLike(b, -1)) : by_zero;
  Value* divisor = e.CreateSelect(e.CreateOr(by_zero, by_minus_one), IntLike(b, 1), b);
  Value* q = Quotient(e, a, divisor, is_signed);
  Value* r = e.CreateSub(a, e.CreateMul(q, divisor));
  if (is_signed && (fn == kFloorDiv || fn == kFloorMod)) {
    Value* rounded_up = e.CreateAnd(e.CreateICmpNE(r, ZeroLike(r)),
                                    e.CreateICmpSLT(e.CreateXor(r, divisor), ZeroLike(r)));
    q = e.CreateSub(q, e.CreateZExt(rounded_up, q->getType()));
    r = e.CreateSelect(rounded_up, e.CreateAdd(r, divisor), r);
  }
  if (!quotient) return r;
  return e.CreateSelect(by_zero, ZeroLike(a), e.CreateSelect(by_minus_one, e.CreateNeg(a), q));
}

Value* IntegerFn(Emitter& e, ScalarFn fn, Value* a, Value* b, DType type) {
  const bool is_signed = IsSignedInteger(type);
  const auto unless_shifted_out = [&](Value* shifted) {
    return e.CreateSelect(e.CreateICmpULT(b, IntLike(b, int64_t{8} * SizeOf(type))), shifted,
                          ZeroLike(a));
  };
  switch (fn) {
    case kAdd: return e.CreateAdd(a, b);
    case kSub: return e.CreateSub(a, b);
    case kMul: return e.CreateMul(a, b);
    case kDiv:
    case kRem:
    case kFloorDiv:
    case kFloorMod: return Divide(e, fn, a, b, is_signed);
    case kMin: return e.CreateBinaryIntrinsic(is_signed ? intrinsic::smin : intrinsic::umin, a, b);
    case kMax: return e.CreateBinaryIntrinsic(is_signed ? intrinsic::smax : intrinsic::umax, a, b);
    case kEqual: return e.CreateICmpEQ(a, b);
    case kLess: return is_signed ? e.CreateICmpSLT(a, b) : e.CreateICmpULT(a, b);
    case kLessEqual: return is_signed ? e.CreateICmpSLE(a, b) : e.CreateICmpULE(a, b);
    case kAnd: return e.CreateAnd(a, b);
    case kOr: return e.CreateOr(a, b);
    case kXor: return e.CreateXor(a, b);
    case kNot: return e.CreateNot(a);
    case kShiftLeft: return unless_shifted_out(e.CreateShl(a, b));
    case kShiftRight:
      return unless_shifted_out(is_signed ? e.CreateAShr(a, b) : e.CreateLShr(a, b));
    case kNeg: return e.CreateNeg(a);
    case kAbs: return is_signed ? e.CreateBinaryIntrinsic(intrinsic::abs, a, e.getFalse()) : a;
    default: LIMBER_UNREACHABLE();
  }
}

// Calls the C library through EvaluateFloat, one lane at a time.
Value* CallLibrary(Emitter& e, ScalarFn fn, Value* a, Value* b) {
  llvm::Type* wide = e.getDoubleTy();
  const llvm::FunctionCallee helper =
      e.module().getOrInsertFunction(kFloatHelperName, wide, e.getInt32Ty(), wide, wide);
  const auto call = [&](Value* x, Value* y) {
    Value* result = e.CreateCall(helper, {e.getInt32(static_cast<int>(fn)), e.CreateFPCast(x, wide),
                                          e.CreateFPCast(y, wide)});
    return e.CreateFPCast(result, x->getType());
  };
  auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(a->getType());
  if (vector == nullptr) return call(a, b);
  llvm::AllocaInst* result = e.Variable(a);
  e.For(e.Int(0), e.Int(vector->getNumElements()), 1, [&](Value* lane) {
    Value* element = call(e.CreateExtractElement(a, lane), e.CreateExtractElement(b, lane));
    e.CreateStore(element, e.CreateGEP(element->getType(), result, lane));
  });
  return e.Get(result);
}

// The larger or smaller of two floats, or NaN if either is.
Value* Extreme(Emitter& e, ScalarFn fn, Value* a, Value* b) {
  if (llvm::isa<llvm::Constant>(b)) std::swap(a, b);
  // This is one instruction, and gives `b` if either is NaN.
  Value* chosen = e.CreateSelect(fn == kMin ? e.CreateFCmpOLT(a, b) : e.CreateFCmpOGT(a, b), a, b);
  return e.CreateSelect(e.CreateFCmpUNO(a, a), a, chosen);
}

Value* CostlyFloat32Fn(Emitter& e, ScalarFn fn, Value* a, Value* b) {
  switch (fn) {
    case kRem: return EmitRemainder(e, a, b, [&] { return CallLibrary(e, fn, a, b); });
    case kPow: return EmitPow(e, a, b);
    case kExp: return EmitExp(e, a);
    case kLog: return EmitLog(e, a);
    case kTanh: return EmitTanh(e, a);
    case kSigmoid: return EmitSigmoid(e, a);
    case kErf: return EmitErf(e, a);
    case kSin:
    case kCos:
    case kTan: return EmitPeriodic(e, fn, a, [&] { return CallLibrary(e, fn, a, b); });
    case kAsin: return EmitAsin(e, a);
    case kAcos: return EmitAcos(e, a);
    case kAtan: return EmitAtan(e, a);
    case kSinh: return EmitSinh(e, a);
    case kCosh: return EmitCosh(e, a);
    case kAsinh: return EmitAsinh(e, a);
    case kAcosh: return EmitAcosh(e, a);
    case kAtanh: return EmitAtanh(e, a);
    default: return CallLibrary(e, fn, a, b);
  }
}

Value* CostlyFloat64Fn(Emitter& e, ScalarFn fn, Value* a, Value* b) {
  switch (fn) {
    case kExp: return EmitWideExp(e, a);
    case kLog: return EmitWideLog(e, a);
    case kTanh: return EmitWideTanh(e, a);
    case kSigmoid: return EmitWideSigmoid(e, a);
    case kSin:
    case kCos: return EmitPeriodic(e, fn, a, [&] { return CallLibrary(e, fn, a, b); });
    default: return CallLibrary(e, fn, a, b);
  }
}

Value* FloatFn(Emitter& e, ScalarFn fn, Value* a, Value* b, DType type) {
  switch (fn) {
    case kAdd: return e.CreateFAdd(a, b);
    case kSub: return e.CreateFSub(a, b);
    case kMul: return e.CreateFMul(a, b);
    case kDiv: return e.CreateFDiv(a, b);
    case kMin:
    case kMax: return Extreme(e, fn, a, b);
    case kEqual: return e.CreateFCmpOEQ(a, b);
    case kLess: return e.CreateFCmpOLT(a, b);
    case kLessEqual: return e.CreateFCmpOLE(a, b);
    case kNeg: return e.CreateFNeg(a);
    case kAbs: return Abs(e, a);
    case kFloor: return e.CreateUnaryIntrinsic(intrinsic::floor, a);
    case kCeil: return e.CreateUnaryIntrinsic(intrinsic::ceil, a);
    case kRound: return e.CreateUnaryIntrinsic(intrinsic::nearbyint, a);
    case kSqrt: return Sqrt(e, a);
    default:
      return type == DType::kF32 ? CostlyFloat32Fn(e, fn, a, b) : CostlyFloat64Fn(e, fn, a, b);
  }
}

}  // namespace

Value* EmitScalarFn(Emitter& e, ScalarFn fn, llvm::ArrayRef<Value*> operands, DType from,
                    DType to) {
  Value* a = operands.front();
  Value* b = operands.back();
  if (fn == kCast) return Cast(e, a, from, to);
  if (fn == kBitcast) return e.CreateBitCast(a, Emitter::Like(a, e.TypeOf(to)));
  if (fn == kSelect) return e.CreateSelect(a, operands[1], b);
  return IsFloat(from) ? FloatFn(e, fn, a, b, from) : IntegerFn(e, fn, a, b, from);
}

}  // namespace limber::kernels::codegen
