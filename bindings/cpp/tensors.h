// Host tensors of the API, in the terms of the rest of Limber.

#ifndef LIMBER_BINDINGS_CPP_TENSORS_H_
#define LIMBER_BINDINGS_CPP_TENSORS_H_

#include <string>
#include <vector>

#include "ir/core/dtype.h"
#include "ir/core/signature.h"
#include "limber/value.h"

namespace limber {

inline DType ToDType(ElementType type) { return static_cast<DType>(type); }
inline ElementType ToElementType(DType type) { return static_cast<ElementType>(type); }
static_assert(static_cast<int>(ElementType::kFloat64) + 1 == kNumDTypes &&
              static_cast<int>(ElementType::kFloat16) == static_cast<int>(DType::kF16));

// A tensor that owns zeroed elements, which the caller fills through `data`.
Tensor AllocateTensor(DType type, std::vector<int64_t> shape, char** data);

// "float32[2, 3]".
std::string TypeOf(const Tensor& tensor);

// It refers to the elements in the signature.
Tensor TensorOf(const DefaultSpec& fallback, const Signature& signature);

// These copy. The axes must exist, and the pieces must agree in all else.
Tensor MoveAxis(const Tensor& tensor, int from, int to);
Tensor Concatenate(absl::Span<const Tensor> pieces, int axis);
// Positions outside the tensor give zeros.
Tensor Window(const Tensor& tensor, int axis, int64_t start, int64_t length);

// The same elements, shared.
Tensor Reshaped(const Tensor& tensor, std::vector<int64_t> shape);

}  // namespace limber

#endif  // LIMBER_BINDINGS_CPP_TENSORS_H_
