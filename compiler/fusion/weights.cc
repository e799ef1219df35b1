#include "compiler/fusion/weights.h"

#include <cmath>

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

bool IsFinite(ir::ConstantOp panels) {
  const Bytes& data = panels.data();
  const bool is_half = panels.result()->dtype() == DType::kF16;
  bool is_finite = true;
  for (size_t at = 0; at < data.size(); at += is_half ? 2 : 4) {
    is_finite &= is_half ? (~LoadUnaligned<uint16_t>(data.data() + at) & 0x7c00) != 0
                         : std::isfinite(LoadUnaligned<float>(data.data() + at));
  }
  return is_finite;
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

void NoteShortcuts(ir::Value* rows, ir::ConstantOp panels, kernels::Product& product) {
  if (IsFloat(panels.result()->dtype())) {
    product.skips_zeros = OftenHoldsZeros(rows) && IsFinite(panels);
  } else {
    product.has_small_pairs = HasSmallPairs(panels);
  }
}

}  // namespace limber::fusion
