#include "compiler/fusion/weights.h"

#include <cstdlib>

#include "ir/analysis.h"
#include "ir/pattern.h"

namespace limber::fusion {
namespace {

// Whether many of the elements are likely to be exactly zero: they come from a ReLU, a mask or
// padding, maybe capped, scaled or converted since. A wrong guess only costs a little time.
bool OftenHoldsZeros(ir::Value* value, int steps_left = 3) {
  using ir::pattern::Anything, ir::pattern::Map, ir::pattern::Pattern;
  const Pattern any = Anything();
  const Pattern makes_zeros =
      Map(ScalarFn::kMax, {any, 0}) | Where(any, any, 0) | Where(any, 0, any) | Pad(any, 0);
  const Pattern zeros([&](ir::Value* x, Pattern::Rest rest) {
    return steps_left > 0 && OftenHoldsZeros(x, steps_left - 1) && rest();
  });
  const Pattern keeps_zeros = Map(ScalarFn::kMin, {zeros, ir::pattern::Splat()}) | zeros * any |
                              zeros / any | Map(ScalarFn::kCast, {zeros});
  return Rearranged(makes_zeros | keeps_zeros).Matches(value);
}

bool HasSmallPairs(ir::ConstantOp panels) {
  const Bytes& data = panels.data();
  const auto* weights = reinterpret_cast<const int8_t*>(data.data());
  bool are_small = true;
  for (size_t at = 0; at + 1 < data.size(); at += 2)
    are_small &= std::abs(weights[at] + weights[at + 1]) <= kernels::kMaxSmallPair;
  return are_small;
}

}  // namespace

bool IsFinite(ir::ConstantOp constant) {
  const Bytes& data = constant.data();
  const DType type = constant.result()->dtype();
  // The exponent lies in an element's last two bytes, and is all ones unless it is finite.
  const int exponent = type == DType::kF16 ? 0x7c00 : type == DType::kF64 ? 0x7ff0 : 0x7f80;
  bool is_finite = true;
  for (size_t end = SizeOf(type); IsFloat(type) && end <= data.size(); end += SizeOf(type))
    is_finite &= (~LoadUnaligned<uint16_t>(data.data() + end - 2) & exponent) != 0;
  return is_finite;
}

void NoteShortcuts(ir::Value* rows, ir::ConstantOp panels, kernels::Product& product) {
  const DType type = panels.result()->dtype();
  product.skips_zeros = IsFloat(type) && OftenHoldsZeros(rows) && IsFinite(panels);
  product.has_small_pairs = type == DType::kI8 && HasSmallPairs(panels);
}

}  // namespace limber::fusion
