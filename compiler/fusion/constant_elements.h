#ifndef LIMBER_COMPILER_FUSION_CONSTANT_ELEMENTS_H_
#define LIMBER_COMPILER_FUSION_CONSTANT_ELEMENTS_H_

#include <optional>
#include <vector>

#include "absl/types/span.h"
#include "ir/core/scalar.h"
#include "ir/graph.h"

namespace limber::fusion {

// A constant, or a strided view of one, read where it lies.
class ConstantElements {
 public:
  // Nothing if the value is neither, or if the view leaves the constant.
  static std::optional<ConstantElements> Of(ir::Value* value);

  const char* Address(absl::Span<const int64_t> index) const {
    const char* address = first_;
    for (size_t axis = 0; axis < index.size(); ++axis) address += index[axis] * byte_strides_[axis];
    return address;
  }
  Scalar At(absl::Span<const int64_t> index) const {
    return Scalar::Load(type_, Address(index), 0);
  }

 private:
  DType type_ = DType::kF32;
  const char* first_ = nullptr;
  std::vector<int64_t> byte_strides_;
};

}  // namespace limber::fusion

#endif  // LIMBER_COMPILER_FUSION_CONSTANT_ELEMENTS_H_
