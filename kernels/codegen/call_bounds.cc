#include "kernels/codegen/call_bounds.h"

#include <bit>

#include "ir/core/limits.h"
#include "support/arithmetic.h"

namespace limber::kernels::codegen {
namespace {

using llvm::Value;

// Within these, no sum or product below can overflow.
constexpr int64_t kMaxCheckedExtent = 1 << 24;
constexpr int64_t kMaxCheckedStride = 1 << 28;

}  // namespace

Value* CallBounds::Within(Value* value, int64_t low, int64_t high) {
  Require(e_.CreateICmpULE(e_.CreateSub(value, e_.Int(low)), e_.Int(high - low)));
  return value;
}

Value* CallBounds::Within(const Size& size, int64_t low, int64_t high) {
  return Within(size.is_parameter ? parameters_[size.value] : e_.Int(size.value), low, high);
}

Value* CallBounds::Volume(absl::Span<const Size> extents, int64_t limit) {
  Value* product = e_.Int(1);
  for (const Size& extent : extents)
    product = Within(e_.CreateMul(product, Within(extent, 1, kMaxCheckedExtent)), 0, limit);
  return product;
}

void CallBounds::Contain(const Footprint::Box& box, Value* buffer_bytes) {
  if (Count(box.axes) > kMaxVariables) return Require(e_.getFalse());
  Value* first = Within(box.offset, 0, kMaxTensorBytes);
  Value* last = first;
  for (const Footprint::Axis& axis : box.axes) {
    Value* stride = Within(axis.stride, -kMaxCheckedStride, kMaxCheckedStride);
    Value* span =
        e_.CreateMul(e_.CreateSub(Within(axis.extent, 1, kMaxCheckedExtent), e_.Int(1)), stride);
    if (axis.stride.is_parameter || axis.stride.value < 0) {
      Value* below = e_.CreateBinaryIntrinsic(llvm::Intrinsic::smin, span, e_.Int(0));
      first = e_.CreateAdd(first, below);
      span = e_.CreateSub(span, below);
    }
    last = e_.CreateAdd(last, span);
  }
  Require(e_.CreateICmpSGE(first, e_.Int(0)));
  Require(e_.CreateICmpSLT(
      last, e_.CreateLShr(buffer_bytes, std::countr_zero<unsigned>(box.element_bytes))));
}

void CallBounds::RequireFootprint(const Kernel& kernel, absl::Span<Value* const> buffer_bytes) {
  const Footprint footprint(kernel);
  for (int b = 0; b < Count(buffer_bytes); ++b) {
    if (footprint.static_bytes()[b] > 0)
      Require(e_.CreateICmpSGE(buffer_bytes[b], e_.Int(footprint.static_bytes()[b])));
  }
  for (const Footprint::Box& box : footprint.dynamic_boxes())
    Contain(box, buffer_bytes[box.buffer]);
}

}  // namespace limber::kernels::codegen
