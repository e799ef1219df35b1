#include <limits>

#include "compiler/onnx/op_table.h"
#include "compiler/ops/activation.h"
#include "compiler/ops/shape.h"

namespace limber::onnx {
namespace {

using enum ScalarFn;
using ops::Apply;
using ops::Where;

template <ScalarFn kFn>
absl::Status Unary(Node& n) {
  // Old opsets allow integers where only floats make sense.
  const bool via_float =
      IsInteger(n[0].dtype()) && InfoOf(kFn).operand_types == OperandTypes::kFloats;
  return n.Give(via_float ? Cast(Apply(kFn, {Cast(n[0], DType::kF64)}), n[0].dtype())
                          : Apply(kFn, {n[0]}));
}

template <Tensor (*kFn)(Tensor)>
absl::Status Simple(Node& n) {
  return n.Give(kFn(n[0]));
}

// Before opset 7, `axis` could say where in the first operand the second one's axes start.
absl::StatusOr<Tensor> SecondOperand(const Node& n) {
  const Tensor b = n[1];
  const bool broadcasts = n.Int("broadcast", 0) != 0;
  if (!n.Find("axis") || b.size() == 1) return b;
  if (!broadcasts) return Conform(b, n[0].dims(), "its second input, without broadcast = 1,");
  ASSIGN_OR_RETURN(const int axis, n.Axis(0, n[0].rank()));
  const int trailing = n[0].rank() - axis - b.rank();
  if (trailing < 0) return Invalid("cannot fit its second input into its first from axis ", axis);
  return Reshape(b, ops::Concatenated({b.dims(), Dims(trailing, 1)}));
}

template <Tensor (*kFn)(Tensor, Tensor)>
absl::Status Combine(Node& n) {
  ASSIGN_OR_RETURN(const Tensor b, SecondOperand(n));
  return n.Give(kFn(n[0], b));
}

template <ScalarFn kFn>
absl::Status Binary(Node& n) {
  return Combine<[](Tensor a, Tensor b) { return Apply(kFn, {a, b}); }>(n);
}

template <ScalarFn kFn>
absl::Status Swapped(Node& n) {
  return Combine<[](Tensor a, Tensor b) { return Apply(kFn, {b, a}); }>(n);
}

Tensor Divide(Tensor a, Tensor b) { return CheckedDivision(kDiv, a, b); }

Tensor Fold(ScalarFn fn, const Tensors& inputs) {
  Tensor result = inputs[0];
  for (int i = 1; i < Count(inputs); ++i) result = Apply(fn, {result, inputs[i]});
  return result;
}

template <ScalarFn kFn>
absl::Status Variadic(Node& n) {
  return n.Give(Fold(kFn, n.Inputs()));
}

absl::Status Mod(Node& n) {
  if (n.Int("fmod", 0)) return n.Give(CheckedDivision(kRem, n[0], n[1]));
  if (!IsFloat(n[0].dtype())) return n.Give(CheckedDivision(kFloorMod, n[0], n[1]));
  const Tensor rest = Apply(kRem, {n[0], n[1]});
  const Tensor has_other_sign = ((rest < 0) & (n[1] > 0)) | ((rest > 0) & (n[1] < 0));
  return n.Give(Where(has_other_sign, rest + n[1], rest));
}

absl::Status BitShift(Node& n) {
  ASSIGN_OR_RETURN(const int goes_right, n.Choice("direction", {"LEFT", "RIGHT"}));
  Tensor amount = n[1];
  if (goes_right && IsSignedInteger(amount.dtype())) {
    // An amount that is out of range leaves only copies of the sign.
    const int most = 8 * SizeOf(amount.dtype()) - 1;
    amount = Where(amount < 0, most, Minimum(amount, most));
  }
  return n.Give(Apply(goes_right ? kShiftRight : kShiftLeft, {n[0], amount}));
}

absl::Status Clip(Node& n) {
  constexpr double kLargest = std::numeric_limits<float>::max();
  Tensor x = n[0];
  if (n.opset() < 11)
    return n.Give(ops::Clip(x, n.Float("min", -kLargest), n.Float("max", kLargest)));
  if (n.HasInput(1)) x = Maximum(x, n[1]);
  if (n.HasInput(2)) x = Minimum(x, n[2]);
  return n.Give(x);
}

absl::Status IsInf(Node& n) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const auto is = [&](const char* attribute, double value) {
    return n.Int(attribute, 1) ? IsEqual(n[0], value)
                               : Full(n.composer(), DType::kBool, n[0].dims(), 0);
  };
  return n.Give(is("detect_positive", kInfinity) | is("detect_negative", -kInfinity));
}

// Before opset 6, a type was given by its name. Its code is its position here.
absl::StatusOr<int> CodeOfTypeName(const Node& n) {
  return n.Choice("to", {"UNDEFINED", "FLOAT", "UINT8", "INT8", "UINT16", "INT16", "INT32", "INT64",
                         "STRING", "BOOL", "FLOAT16", "DOUBLE", "UINT32", "UINT64"});
}

absl::Status CastTo(Node& n) {
  n.Ignore({"saturate", "round_mode"});  // They are for float8.
  int64_t code = n.Int("to", 0);
  if (n.opset() < 6) {
    ASSIGN_OR_RETURN(code, CodeOfTypeName(n));
  }
  ASSIGN_OR_RETURN(const DType type, DTypeOfCode(code));
  return n.Give(Cast(n[0], type));
}

absl::Status CastLike(Node& n) {
  n.Ignore({"saturate", "round_mode"});
  return n.Give(Cast(n[0], n[1].dtype()));
}

absl::Status BitCast(Node& n) {
  ASSIGN_OR_RETURN(const DType type, DTypeOfCode(n.Int("to", 0)));
  if (SizeOf(type) != SizeOf(n[0].dtype()))
    return Invalid("cannot read ", NameOf(n[0].dtype()), " as ", NameOf(type),
                   ", which has another width");
  if (type == DType::kBool || n[0].dtype() == DType::kBool) return n.Give(Cast(n[0], type));
  return n.Give(n[0].With(n.composer().Map(kBitcast, {n[0].value()}, type)));
}

absl::Status Gelu(Node& n) {
  ASSIGN_OR_RETURN(const int approximate, n.Choice("approximate", {"none", "tanh"}));
  return n.Give(approximate ? ops::GeluByTanh(n[0]) : ops::Gelu(n[0]));
}

absl::Status Celu(Node& n) {
  const double alpha = n.Float("alpha", 1);
  return n.Give(Maximum(n[0], 0) + Minimum(0, alpha * Expm1(n[0] / alpha)));
}

absl::Status Selu(Node& n) {
  const bool is_old = n.opset() < 6;
  return n.Give(n.Float("gamma", is_old ? 1.0507 : 1.05070102214813232) *
                Elu(n[0], n.Float("alpha", is_old ? 1.6732 : 1.67326319217681885)));
}

// Before opset 7, a vector had a slope for each channel.
absl::Status PRelu(Node& n) {
  const bool is_per_channel = n.opset() < 7 && n[1].rank() == 1 && n[0].rank() > 2;
  return n.Give(LeakyRelu(n[0], is_per_channel ? AlongAxis(n[1], 1, n[0].rank()) : n[1]));
}

absl::Status Shrink(Node& n) {
  const double bias = n.Float("bias", 0);
  const double threshold = n.Float("lambd", 0.5);
  const Tensor x = IsFloat(n[0].dtype()) ? n[0] : Cast(n[0], DType::kF64);
  return n.Give(
      Cast(Where(x < -threshold, x + bias, Where(x > threshold, x - bias, 0)), n[0].dtype()));
}

absl::Status Sign(Node& n) {
  const DType type = n[0].dtype();
  return n.Give(IsInteger(type) && !IsSignedInteger(type) ? Minimum(n[0], 1) : ops::Sign(n[0]));
}

constexpr OpRow kRows[] = {
    {"Abs", Unary<kAbs>, 1},
    {"Acos", Unary<kAcos>, 1},
    {"Acosh", Unary<kAcosh>, 1},
    {"Add", Binary<kAdd>, 2},
    {"And", Binary<kAnd>, 2},
    {"Asin", Unary<kAsin>, 1},
    {"Asinh", Unary<kAsinh>, 1},
    {"Atan", Unary<kAtan>, 1},
    {"Atanh", Unary<kAtanh>, 1},
    {"BitCast", BitCast, 1, Takes::kTensors},
    {"BitShift", BitShift, 2},
    {"BitwiseAnd", Binary<kAnd>, 2},
    {"BitwiseNot", Unary<kNot>, 1},
    {"BitwiseOr", Binary<kOr>, 2},
    {"BitwiseXor", Binary<kXor>, 2},
    {"Cast", CastTo, 1, Takes::kCodes},
    {"CastLike", CastLike, 2, Takes::kTensors},
    {"Ceil", Unary<kCeil>, 1},
    {"Celu", Celu, 1},
    {"Clip", Clip, 1},
    {"Cos", Unary<kCos>, 1},
    {"Cosh", Unary<kCosh>, 1},
    {"Div", Combine<Divide>, 2},
    {"Elu", [](Node& n) { return n.Give(Elu(n[0], n.Float("alpha", 1))); }, 1},
    {"Equal", Binary<kEqual>, 2},
    {"Erf", Unary<kErf>, 1},
    {"Exp", Unary<kExp>, 1},
    {"Floor", Unary<kFloor>, 1},
    {"Gelu", Gelu, 1},
    {"Greater", Swapped<kLess>, 2},
    {"GreaterOrEqual", Swapped<kLessEqual>, 2},
    {"HardSigmoid",
     [](Node& n) { return n.Give(HardSigmoid(n[0], n.Float("alpha", 0.2), n.Float("beta", 0.5))); },
     1},
    {"HardSwish", [](Node& n) { return n.Give(n[0] * HardSigmoid(n[0], 1.0 / 6, 0.5)); }, 1},
    {"IsInf", IsInf, 1},
    {"IsNaN", Simple<ops::IsNan>, 1},
    {"LeakyRelu", [](Node& n) { return n.Give(LeakyRelu(n[0], n.Float("alpha", 0.01))); }, 1},
    {"Less", Binary<kLess>, 2},
    {"LessOrEqual", Binary<kLessEqual>, 2},
    {"Log", Unary<kLog>, 1},
    {"Max", Variadic<kMax>, 1},
    {"Mean", [](Node& n) { return n.Give(Fold(kAdd, n.Inputs()) / n.Inputs().size()); }, 1},
    {"Min", Variadic<kMin>, 1},
    {"Mish", [](Node& n) { return n.Give(n[0] * Tanh(Softplus(n[0]))); }, 1},
    {"Mod", Mod, 2},
    {"Mul", Binary<kMul>, 2},
    {"Neg", Unary<kNeg>, 1},
    {"Not", Unary<kNot>, 1},
    {"Or", Binary<kOr>, 2},
    {"PRelu", PRelu, 2},
    {"Pow", Combine<ops::Power>, 2},
    {"Reciprocal", [](Node& n) { return n.Give(1 / n[0]); }, 1},
    {"Relu", Simple<ops::Relu>, 1},
    {"Round", Unary<kRound>, 1},
    {"Selu", Selu, 1},
    {"Shrink", Shrink, 1},
    {"Sigmoid", Unary<kSigmoid>, 1},
    {"Sign", Sign, 1},
    {"Sin", Unary<kSin>, 1},
    {"Sinh", Unary<kSinh>, 1},
    {"Softplus", Simple<ops::Softplus>, 1},
    {"Softsign", Simple<ops::Softsign>, 1},
    {"Sqrt", Unary<kSqrt>, 1},
    {"Sub", Binary<kSub>, 2},
    {"Sum", Variadic<kAdd>, 1},
    {"Swish", [](Node& n) { return n.Give(n[0] * Sigmoid(n.Float("alpha", 1) * n[0])); }, 1},
    {"Tan", Unary<kTan>, 1},
    {"Tanh", Unary<kTanh>, 1},
    {"ThresholdedRelu", [](Node& n) { return n.Give(Where(n[0] > n.Float("alpha", 1), n[0], 0)); },
     1},
    {"Where", [](Node& n) { return n.Give(Where(n[0], n[1], n[2])); }, 3, Takes::kTensors},
    {"Xor", Binary<kXor>, 2},
};

}  // namespace

OpFamily ElementwiseOps() { return {"Elementwise", kRows}; }

}  // namespace limber::onnx
