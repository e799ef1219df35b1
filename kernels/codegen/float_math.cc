#include "kernels/codegen/float_math.h"

#include <array>
#include <numbers>

#include "kernels/codegen/float_ops.h"

namespace limber::kernels::codegen {
namespace {

using llvm::Value;

// x * p(x^2) / q(x^2), for a function that levels off at -1 and 1. Past the fitted range the
// quotient rises above 1, so `limit` lies a little beyond it, where the last clamp makes it exact.
Value* OddRational(Emitter& e, Value* x, double limit, llvm::ArrayRef<double> p,
                   llvm::ArrayRef<double> q) {
  x = Clamp(e, x, -limit, limit);
  Value* square = e.CreateFMul(x, x);
  return Clamp(e, e.CreateFDiv(e.CreateFMul(x, Polynomial(e, square, p)), Polynomial(e, square, q)),
               -1, 1);
}

// exp(x) = 2^n * exp(r), with |r| <= ln(2) / 2.
struct ReducedExp {
  Value* exponent;  // Its low bits are n + bias.
  Value* mantissa;  // scale * exp(r)
};

ReducedExp ReduceExp(Emitter& e, Value* x, int bias, double scale) {
  // Adding this rounds to an integer, and leaves that in the low bits.
  const double shifter = 0x1.8p23 + bias;
  Value* shifted = e.MultiplyAdd(x, Number(x, std::numbers::log2e), Number(x, shifter));
  Value* n = e.CreateFSub(shifted, Number(x, shifter));
  // ln 2 in two parts, the first short enough for its product with n to be exact.
  constexpr double kLn2High = 0x1.62e4p-1;
  Value* r = e.MultiplyAdd(n, Number(x, -kLn2High), x);
  r = e.MultiplyAdd(n, Number(x, kLn2High - std::numbers::ln2), r);
  // These minimise the largest relative error, which is 4e-9. The Taylor series' would be 2e-7.
  std::array<double, 7> coefficients = {
      1, 1, 0.49999994, 0.166665211, 0.041668389, 0.00836871564, 0.00138146023};
  for (double& coefficient : coefficients) coefficient *= scale;
  return {e.CreateBitCast(shifted, Emitter::Like(x, e.getInt32Ty())),
          Polynomial(e, r, coefficients)};
}

// Times the power of two whose exponent field is the low bits of `field`.
Value* Scaled(Emitter& e, Value* x, Value* field) {
  return e.CreateFMul(x, e.CreateBitCast(e.CreateShl(field, 23), x->getType()));
}

constexpr int kExponentBias = 127;
constexpr double kOverflowingArgument = 89;

}  // namespace

// 2^n is applied in two halves, since it may overflow or be subnormal.
Value* EmitExp(Emitter& e, Value* x) {
  // Arithmetic that underflows is slow on some CPUs, so masked scores do not go through it.
  Value* vanishes = e.CreateFCmpOLT(x, Number(x, -104));
  Value* high = Number(x, kOverflowingArgument);
  x = e.CreateSelect(vanishes, Number(x, 0), e.CreateSelect(e.CreateFCmpOLT(high, x), high, x));
  const auto [exponent, mantissa] = ReduceExp(e, x, 2 * kExponentBias, 1);
  Value* half = e.CreateLShr(exponent, 1);
  return e.CreateSelect(vanishes, Number(x, 0),
                        Scaled(e, Scaled(e, mantissa, half), e.CreateSub(exponent, half)));
}

Value* EmitExpOfNegative(Emitter& e, Value* x) {
  Value* least = Number(x, -86);
  Value* vanishes = e.CreateFCmpOLT(x, least);
  const auto [exponent, mantissa] =
      ReduceExp(e, e.CreateSelect(e.CreateFCmpOGT(least, x), least, x), kExponentBias, 1);
  return e.CreateSelect(vanishes, Number(x, 0), Scaled(e, mantissa, exponent));
}

// Beside the 1, the tail of exp does not count, so one factor of 2^(n - 1) covers its range.
Value* EmitSigmoid(Emitter& e, Value* x) {
  const auto [exponent, twice] =
      ReduceExp(e, Clamp(e, e.CreateFNeg(x), -86, kOverflowingArgument), kExponentBias - 1, 2);
  return e.CreateFDiv(Number(x, 1), e.CreateFAdd(Number(x, 1), Scaled(e, twice, exponent)));
}

// log(2^n * m) = n ln 2 + 2 atanh((m - 1) / (m + 1)), with m between sqrt(1/2) and sqrt(2).
Value* EmitLog(Emitter& e, Value* x) {
  llvm::Type* integers = Emitter::Like(x, e.getInt32Ty());
  Value* is_tiny = e.CreateFCmpOLT(x, Number(x, 0x1p-126));
  Value* bits =
      e.CreateBitCast(e.CreateSelect(is_tiny, e.CreateFMul(x, Number(x, 0x1p32)), x), integers);
  constexpr int kBitsOfSqrtHalf = 0x3f3504f3;
  Value* exponent =
      e.CreateAShr(e.CreateSub(bits, llvm::ConstantInt::get(integers, kBitsOfSqrtHalf)), 23);
  Value* m = e.CreateBitCast(e.CreateSub(bits, e.CreateShl(exponent, 23)), x->getType());
  Value* n = e.CreateFSub(e.CreateSIToFP(exponent, x->getType()),
                          e.CreateSelect(is_tiny, Number(x, 32), Number(x, 0)));
  Value* s = e.CreateFDiv(e.CreateFSub(m, Number(x, 1)), e.CreateFAdd(m, Number(x, 1)));
  Value* series =
      e.CreateFMul(s, Polynomial(e, e.CreateFMul(s, s), {2, 2. / 3, 2. / 5, 2. / 7, 2. / 9}));
  Value* result = e.MultiplyAdd(n, Number(x, std::numbers::ln2), series);
  Value* infinity = llvm::ConstantFP::getInfinity(x->getType());
  result = e.CreateSelect(e.CreateFCmpOEQ(x, infinity), infinity, result);
  result = e.CreateSelect(e.CreateFCmpOEQ(x, Number(x, 0)), e.CreateFNeg(infinity), result);
  return e.CreateSelect(e.CreateFCmpULT(x, Number(x, 0)), llvm::ConstantFP::getNaN(x->getType()),
                        result);
}

// These two minimise the largest relative error, 2.5e-8, on [0, 9] and on [0, 4].
Value* EmitTanh(Emitter& e, Value* x) {
  return OddRational(e, x, 10.5, {1, 0.133810183, 0.0034955794, 2.06089393e-05, 1.33544637e-08},
                     {1, 0.467143339, 0.0258769489, 0.000328562057, 7.7764773e-07});
}

Value* EmitErf(Emitter& e, Value* x) {
  return OddRational(
      e, x, 4.5,
      {1.12837914, 0.193547174, 0.0531020083, 0.00388343063, 0.000284567164, 1.98675679e-06},
      {1, 0.504859272, 0.115350858, 0.0152074242, 0.00118559093, 3.74199768e-05});
}

}  // namespace limber::kernels::codegen
