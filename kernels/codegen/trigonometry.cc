// The fitted coefficients minimise the largest relative error, which is at most 2.4e-8.

#include "kernels/codegen/trigonometry.h"

#include <cstdint>
#include <numbers>
#include <vector>

#include "kernels/codegen/float_math.h"
#include "kernels/codegen/float_ops.h"

namespace limber::kernels::codegen {
namespace {

using llvm::Value;
using std::numbers::pi;

// Pi as a sum. All parts but the last are short, so that their products with a count of half turns
// are exact for angles up to the limit.
constexpr double kPiInFloats[] = {0x1.922p+1, -0x1.2afp-17, 0x1.0b4p-33, 0x1.84698ap-47};
constexpr double kLimitInFloats = 3200;
constexpr double kPiInDoubles[] = {0x1.921fb54p+1, 0x1.10b461p-29, 0x1.a62633p-57,
                                   0x1.45c06e0e68948p-85};
constexpr double kLimitInDoubles = 1e8;

// An angle less a number of steps. A step is pi, or half that for the tangent. The cosine's angle
// is first advanced by pi / 2, which makes it a sine.
struct ReducedAngle {
  Value* signs;  // The highest bit is set where the number is odd.
  Value* rest;   // At most half a step, either way.
};

int Width(Value* x) { return static_cast<int>(x->getType()->getScalarSizeInBits()); }

// Computes in the type of `angle`, and gives the result in that of `x`.
ReducedAngle ReduceAngle(Emitter& e, ScalarFn fn, Value* x, Value* angle) {
  const double step = fn == ScalarFn::kTan ? 0.5 : 1;
  Value* per_radian = Number(angle, 1 / (step * pi));
  // Adding this rounds to an integer, and leaves that in the low bits.
  Value* shifter = Number(angle, Width(angle) == 32 ? 0x1.8p23 : 0x1.8p52);
  Value* half = Number(angle, 0.5);
  Value* shifted = fn == ScalarFn::kCos
                       ? e.CreateFAdd(e.MultiplyAdd(angle, per_radian, half), shifter)
                       : e.MultiplyAdd(angle, per_radian, shifter);
  Value* n = e.CreateFSub(shifted, shifter);
  if (fn == ScalarFn::kCos) n = e.CreateFSub(n, half);
  for (const double part : Width(angle) == 32 ? kPiInFloats : kPiInDoubles)
    angle = e.MultiplyAdd(n, Number(n, -step * part), angle);
  Value* steps = e.CreateTrunc(BitsOf(e, shifted), Emitter::Like(x, e.getIntNTy(Width(x))));
  return {e.CreateShl(steps, Width(x) - 1), e.CreateFPTrunc(angle, x->getType())};
}

// Negates `x` where the highest bit of `signs` is set.
Value* FlipSign(Emitter& e, Value* x, Value* signs) {
  return e.CreateBitCast(
      e.CreateXor(BitsOf(e, x), e.CreateAnd(signs, uint64_t{1} << (Width(x) - 1))), x->getType());
}

Value* SineOfAcuteAngle(Emitter& e, Value* x) {
  if (Width(x) == 32)
    return OddSeries(e, x, {-0.166666597, 0.00833306927, -0.000198097725, 2.60607476e-06});
  std::vector<double> taylor = {-1.0 / 6};
  for (int power = 5; power <= 21; power += 2)
    taylor.push_back(-taylor.back() / (power * (power - 1)));
  return OddSeries(e, x, taylor);
}

// The function of `x`, whose size has been reduced.
Value* OfReducedAngle(Emitter& e, ScalarFn fn, Value* x, const ReducedAngle& angle) {
  Value* signs = angle.signs;
  Value* is_odd = e.CreateIsNeg(signs);
  if (fn != ScalarFn::kCos) signs = e.CreateXor(signs, BitsOf(e, x));
  if (fn == ScalarFn::kTan) {
    Value* t = OddSeries(
        e, angle.rest,
        {0.333331555, 0.13338837, 0.0534080006, 0.0244423058, 0.00309977517, 0.00939765107});
    return FlipSign(e, e.CreateSelect(is_odd, e.CreateFDiv(Number(x, 1), t), t), signs);
  }
  Value* sine = SineOfAcuteAngle(e, Abs(e, angle.rest));
  return FlipSign(e, AtMost(e, sine, 1), e.CreateXor(signs, BitsOf(e, angle.rest)));
}

// `quarters` * pi / 2 + x, for x >= -pi / 2.
Value* AddRightAngles(Emitter& e, int quarters, Value* x) {
  const double exact = quarters * pi / 2;
  const double rounded = static_cast<float>(exact);
  return e.CreateFAdd(Number(x, rounded), e.CreateFAdd(x, Number(x, exact - rounded)));
}

// The arcsine of |x| up to a half, and beyond that the arccosine of |x|.
struct Arc {
  Value* is_cosine;
  Value* angle;
};

Arc ArcOfSize(Emitter& e, Value* x) {
  Value* size = Abs(e, x);
  Value* is_cosine = IsAbove(e, size, 0.5);
  Value* sine_of_half = Sqrt(e, e.MultiplyAdd(size, Number(x, -0.5), Number(x, 0.5)));
  Value* angle = OddSeries(e, e.CreateSelect(is_cosine, sine_of_half, size),
                           {0.166667521, 0.0749530941, 0.0454691499, 0.0241847783, 0.0421583056});
  return {is_cosine, e.CreateSelect(is_cosine, e.CreateFAdd(angle, angle), angle)};
}

// (exp(size) + sign * exp(-size)) / 2, which is finite a little further than exp(size).
Value* MeanOfExps(Emitter& e, Value* size, double sign) {
  Value* is_large = IsAbove(e, size, 88);
  // ln 2 rounded so that the difference is exact, and the factor that makes up for that.
  constexpr double kStep = 0x1.62e4p-1;
  Value* exp = EmitExp(e, e.CreateSelect(is_large, e.CreateFSub(size, Number(size, kStep)), size));
  return e.MultiplyAdd(
      exp, e.CreateSelect(is_large, Number(size, 1 + kStep - std::numbers::ln2), Number(size, 0.5)),
      e.CreateFDiv(Number(size, sign / 2), AtMost(e, exp, 0x1p60)));
}

// log(1 + x), with what the sum rounded away put back.
Value* LogOfOnePlus(Emitter& e, Value* x) {
  Value* sum = e.CreateFAdd(x, Number(x, 1));
  Value* lost = e.CreateFDiv(e.CreateFSub(x, e.CreateFSub(sum, Number(x, 1))), sum);
  return e.CreateFAdd(EmitLog(e, sum), e.CreateSelect(IsBelow(e, x, 0x1p24), lost, Number(x, 0)));
}

// log(1 + excess), where 1 + excess tends to 2 * x, and may overflow on the way.
Value* Area(Emitter& e, Value* x, Value* excess) {
  Value* is_large = IsAbove(e, x, 0x1p30);
  return e.CreateFAdd(LogOfOnePlus(e, e.CreateSelect(is_large, x, excess)),
                      e.CreateSelect(is_large, Number(x, std::numbers::ln2), Number(x, 0)));
}

}  // namespace

Value* EmitPeriodic(Emitter& e, ScalarFn fn, Value* x, absl::FunctionRef<Value*()> call_library) {
  Value* size = Abs(e, x);
  const auto reduced_as = [&](llvm::Type* type) {
    return OfReducedAngle(e, fn, x, ReduceAngle(e, fn, x, e.CreateFPExt(size, type)));
  };
  llvm::AllocaInst* result = e.Variable(reduced_as(x->getType()));
  Amend(e, result, IsAbove(e, size, Width(x) == 32 ? kLimitInFloats : kLimitInDoubles), [&] {
    if (Width(x) == 64) return call_library();
    e.Set(result, reduced_as(Emitter::Like(x, e.getDoubleTy())));
    Amend(e, result, IsAbove(e, size, kLimitInDoubles), call_library);
    return e.Get(result);
  });
  return e.Get(result);
}

Value* EmitAsin(Emitter& e, Value* x) {
  const auto [is_cosine, angle] = ArcOfSize(e, x);
  return e.CreateCopySign(
      e.CreateSelect(is_cosine, AddRightAngles(e, 1, e.CreateFNeg(angle)), angle), x);
}

Value* EmitAcos(Emitter& e, Value* x) {
  const auto [is_cosine, angle] = ArcOfSize(e, x);
  return e.CreateSelect(
      is_cosine, e.CreateSelect(IsBelow(e, x, 0), AddRightAngles(e, 2, e.CreateFNeg(angle)), angle),
      AddRightAngles(e, 1, e.CreateFNeg(e.CreateCopySign(angle, x))));
}

Value* EmitAtan(Emitter& e, Value* x) {
  Value* size = Abs(e, x);
  Value* is_steep = IsAbove(e, size, 1);
  Value* angle = OddSeries(e, e.CreateSelect(is_steep, e.CreateFDiv(Number(x, 1), size), size),
                           {-0.333331525, 0.199937686, -0.142110243, 0.106658928, -0.0755199343,
                            0.0432094261, -0.0163665209, 0.00292035984});
  return e.CreateCopySign(
      e.CreateSelect(is_steep, AddRightAngles(e, 1, e.CreateFNeg(angle)), angle), x);
}

Value* EmitSinh(Emitter& e, Value* x) {
  Value* size = Abs(e, x);
  Value* small = OddSeries(e, size, {0.166667163, 0.00833027251, 0.000203730873});
  return e.CreateCopySign(e.CreateSelect(IsBelow(e, size, 1), small, MeanOfExps(e, size, -1)), x);
}

Value* EmitCosh(Emitter& e, Value* x) {
  // Rounding must not take it below 1.
  Value* mean = MeanOfExps(e, Abs(e, x), 1);
  return e.CreateSelect(IsBelow(e, mean, 1), Number(x, 1), mean);
}

Value* EmitAsinh(Emitter& e, Value* x) {
  Value* size = Abs(e, x);
  Value* root = Sqrt(e, e.MultiplyAdd(x, x, Number(x, 1)));
  Value* excess = e.MultiplyAdd(size, e.CreateFDiv(size, e.CreateFAdd(root, Number(x, 1))), size);
  return e.CreateCopySign(Area(e, size, excess), x);
}

Value* EmitAcosh(Emitter& e, Value* x) {
  Value* t = e.CreateFSub(x, Number(x, 1));
  Value* excess = e.CreateFAdd(t, Sqrt(e, e.MultiplyAdd(t, t, e.CreateFAdd(t, t))));
  return e.CreateSelect(IsBelow(e, x, 1), NotANumber(x), Area(e, x, excess));
}

Value* EmitAtanh(Emitter& e, Value* x) {
  Value* size = Abs(e, x);
  Value* excess = e.CreateFDiv(e.CreateFAdd(size, size), e.CreateFSub(Number(x, 1), size));
  return e.CreateCopySign(e.CreateFMul(Number(x, 0.5), LogOfOnePlus(e, excess)), x);
}

}  // namespace limber::kernels::codegen
