#include "kernels/codegen/wide_math.h"

#include <bit>
#include <cstdint>
#include <numbers>
#include <vector>

#include "kernels/codegen/float_ops.h"

namespace limber::kernels::codegen {
namespace {

using llvm::Value;

constexpr int kExponentBias = 1023;
constexpr int kMantissaBits = 52;
// ln 2 in two parts, the first short enough for its product with an exponent to be exact.
constexpr double kLn2High = 0x1.62e42feep-1;
constexpr double kLn2Low = 0x1.a39ef35793c76p-33;
// The lengths of the series, for results in float64 and in float32.
constexpr int kExpTerms = 12;
constexpr int kShortExpTerms = 7;
constexpr int kLogTerms = 9;
constexpr int kShortLogTerms = 6;

// exp(x) = 2^n * (1 + rest)
struct ReducedExp {
  Value* exponent;  // Its low bits are n + bias.
  Value* rest;
};

ReducedExp ReduceExp(Emitter& e, Value* x, int bias, int terms) {
  // Adding this rounds to an integer, and leaves that in the low bits.
  Value* shifter = Number(x, 0x1.8p52 + bias);
  Value* shifted = e.MultiplyAdd(x, Number(x, std::numbers::log2e), shifter);
  Value* n = e.CreateFSub(shifted, shifter);
  Value* r = e.MultiplyAdd(n, Number(x, -kLn2Low), e.MultiplyAdd(n, Number(x, -kLn2High), x));
  std::vector<double> taylor = {0.5};
  for (int k = 1; k < terms; ++k) taylor.push_back(taylor.back() / (k + 2));
  return {BitsOf(e, shifted), e.MultiplyAdd(e.CreateFMul(r, r), Polynomial(e, r, taylor), r)};
}

// The power of two whose exponent field is the low bits of `field`.
Value* PowerOfTwo(Emitter& e, Value* field) {
  return e.CreateBitCast(e.CreateShl(field, kMantissaBits), Emitter::Like(field, e.getDoubleTy()));
}

// log(2^n * m) = n ln 2 + 2 atanh((m - 1) / (m + 1)), with m between sqrt(1/2) and sqrt(2). This is
// the logarithm of x / 2^scale, for a positive, normal x.
Value* LogOfNormal(Emitter& e, Value* x, Value* scale, int terms) {
  Value* bits = BitsOf(e, x);
  const auto bits_of = [&](double value) {
    return llvm::ConstantInt::get(bits->getType(), std::bit_cast<uint64_t>(value));
  };
  Value* field = e.CreateLShr(
      e.CreateAdd(bits, e.CreateSub(bits_of(1), bits_of(std::numbers::sqrt2 / 2))), kMantissaBits);
  Value* m = e.CreateBitCast(
      e.CreateSub(e.CreateAdd(bits, bits_of(1)), e.CreateShl(field, kMantissaBits)), x->getType());
  // Few CPUs convert vectors of 64-bit integers, so the field becomes the low bits of 2^52.
  Value* n = e.CreateFSub(e.CreateBitCast(e.CreateOr(field, bits_of(0x1p52)), x->getType()),
                          e.CreateFAdd(scale, Number(x, 0x1p52 + kExponentBias)));
  Value* s = e.CreateFDiv(e.CreateFSub(m, Number(x, 1)), e.CreateFAdd(m, Number(x, 1)));
  std::vector<double> taylor(terms);
  for (int k = 0; k < terms; ++k) taylor[k] = 1.0 / (2 * k + 3);
  return e.MultiplyAdd(n, Number(x, std::numbers::ln2),
                       e.CreateFMul(Number(x, 2), OddSeries(e, s, taylor)));
}

Value* IsInteger(Emitter& e, Value* x) {
  return e.CreateFCmpOEQ(e.CreateUnaryIntrinsic(llvm::Intrinsic::floor, x), x);
}

}  // namespace

// 2^n is applied in two halves, since it may overflow or be subnormal.
Value* EmitWideExp(Emitter& e, Value* x) {
  // Arithmetic that underflows is slow on some CPUs, so masked scores do not go through it.
  Value* vanishes = IsBelow(e, x, -746);
  const auto [exponent, rest] = ReduceExp(
      e, e.CreateSelect(vanishes, Number(x, 0), AtMost(e, x, 710)), 2 * kExponentBias, kExpTerms);
  Value* half = e.CreateLShr(exponent, 1);
  Value* scale = PowerOfTwo(e, half);
  return e.CreateSelect(
      vanishes, Number(x, 0),
      e.CreateFMul(e.MultiplyAdd(rest, scale, scale), PowerOfTwo(e, e.CreateSub(exponent, half))));
}

Value* EmitWideLog(Emitter& e, Value* x) {
  Value* is_tiny = IsBelow(e, x, 0x1p-1022);
  Value* result = LogOfNormal(e, e.CreateSelect(is_tiny, e.CreateFMul(x, Number(x, 0x1p64)), x),
                              e.CreateSelect(is_tiny, Number(x, 64), Number(x, 0)), kLogTerms);
  result = e.CreateSelect(e.CreateFCmpOEQ(x, Infinity(x)), x, result);
  result = e.CreateSelect(e.CreateFCmpOEQ(x, Number(x, 0)), e.CreateFNeg(Infinity(x)), result);
  return e.CreateSelect(e.CreateFCmpULT(x, Number(x, 0)), NotANumber(x), result);
}

Value* EmitWideSigmoid(Emitter& e, Value* x) {
  return e.CreateFDiv(Number(x, 1), e.CreateFAdd(Number(x, 1), EmitWideExp(e, e.CreateFNeg(x))));
}

// t / (t + 2), where t = exp(2 |x|) - 1 is formed without cancellation.
Value* EmitWideTanh(Emitter& e, Value* x) {
  const auto [exponent, rest] =
      ReduceExp(e, e.CreateFMul(Number(x, 2), AtMost(e, Abs(e, x), 20)), kExponentBias, kExpTerms);
  Value* scale = PowerOfTwo(e, exponent);
  Value* t = e.MultiplyAdd(rest, scale, e.CreateFSub(scale, Number(x, 1)));
  return e.CreateCopySign(e.CreateFDiv(t, e.CreateFAdd(t, Number(x, 2))), x);
}

Value* EmitPow(Emitter& e, Value* x, Value* y) {
  llvm::Type* wide = Emitter::Like(x, e.getDoubleTy());
  Value* size = Abs(e, x);
  Value* base = e.CreateFPExt(size, wide);
  // The logarithms of zero, infinity and NaN are finite here. The exponent makes up for that.
  Value* is_extreme =
      e.CreateOr(e.CreateFCmpOEQ(size, Number(x, 0)), e.CreateFCmpOEQ(size, Infinity(x)));
  Value* exponent = e.CreateSelect(is_extreme, e.CreateFMul(y, Infinity(y)), y);
  Value* logarithm = e.CreateFMul(e.CreateFPExt(exponent, wide),
                                  LogOfNormal(e, base, Number(base, 0), kShortLogTerms));
  const auto [field, rest] =
      ReduceExp(e, Clamp(e, logarithm, -110, 110), kExponentBias, kShortExpTerms);
  Value* scale = PowerOfTwo(e, field);
  Value* result = e.CreateFPTrunc(e.MultiplyAdd(rest, scale, scale), x->getType());

  Value* is_whole = IsInteger(e, y);
  Value* is_odd = e.CreateAnd(is_whole, e.CreateNot(IsInteger(e, e.CreateFMul(y, Number(y, 0.5)))));
  Value* is_one = e.CreateOr({e.CreateFCmpOEQ(y, Number(y, 0)), e.CreateFCmpOEQ(x, Number(x, 1)),
                              e.CreateAnd(e.CreateFCmpOEQ(x, Number(x, -1)), is_whole)});
  Value* is_complex = e.CreateAnd(IsBelow(e, x, 0), e.CreateNot(e.CreateOr(is_whole, is_extreme)));
  result = e.CreateSelect(e.CreateOr(is_complex, e.CreateFCmpUNO(x, x)), NotANumber(x), result);
  result = e.CreateSelect(is_one, Number(x, 1), result);
  return e.CreateSelect(is_odd, e.CreateCopySign(result, x), result);
}

// In that range the quotient cannot round up to an integer, and the product is exact.
Value* EmitRemainder(Emitter& e, Value* x, Value* y, absl::FunctionRef<Value*()> call_library) {
  llvm::Type* wide = Emitter::Like(x, e.getDoubleTy());
  Value* dividend = e.CreateFPExt(x, wide);
  Value* divisor = e.CreateFPExt(y, wide);
  Value* quotient = e.CreateUnaryIntrinsic(llvm::Intrinsic::trunc, e.CreateFDiv(dividend, divisor));
  Value* rest = e.MultiplyAdd(e.CreateFNeg(quotient), divisor, dividend);
  llvm::AllocaInst* result = e.Variable(e.CreateCopySign(e.CreateFPTrunc(rest, x->getType()), x));
  Amend(e, result,
        e.CreateOr(e.CreateFCmpOGT(Abs(e, x), e.CreateFMul(Abs(e, y), Number(y, 0x1p28))),
                   e.CreateFCmpOEQ(Abs(e, y), Infinity(y))),
        call_library);
  return e.Get(result);
}

}  // namespace limber::kernels::codegen
