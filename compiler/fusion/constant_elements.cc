#include "compiler/fusion/constant_elements.h"

#include "compiler/fusion/position.h"
#include "ir/analysis.h"
#include "ir/ops.h"

namespace limber::fusion {

std::optional<ConstantElements> ConstantElements::Of(ir::Value* value) {
  const std::optional<Strided> strided = ir::IsConstant(value) ? StridedOf(value) : std::nullopt;
  if (!strided) return std::nullopt;
  const Bytes& data = strided->base->MadeBy<ir::ConstantOp>().data();
  const int64_t size = SizeOf(value->dtype());
  const auto count = static_cast<int64_t>(data.size()) / size;
  const auto is_inside = [&](int64_t offset) { return offset >= 0 && offset < count; };
  int64_t lowest = strided->offset.constant();
  int64_t highest = lowest;
  if (!is_inside(lowest)) return std::nullopt;
  ConstantElements elements;
  elements.type_ = value->dtype();
  elements.first_ = data.data() + lowest * size;
  for (int axis = 0; axis < value->rank(); ++axis) {
    const int64_t steps = value->dims()[axis].constant() - 1;
    const int64_t stride = steps > 0 ? strided->strides[axis].constant() : 0;
    if (stride != 0 && (stride < -count / steps || stride > count / steps)) return std::nullopt;
    (stride < 0 ? lowest : highest) += steps * stride;
    elements.byte_strides_.push_back(stride * size);
  }
  return is_inside(lowest) && is_inside(highest) ? std::optional(elements) : std::nullopt;
}

}  // namespace limber::fusion
