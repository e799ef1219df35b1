#include "bindings/cpp/tensors.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "support/arithmetic.h"
#include "support/bytes.h"

namespace limber {
namespace {

// The product of the extents of axes [begin, end), or 0 if the tensor is empty.
int64_t Span(const Tensor& tensor, int begin, int end) {
  if (tensor.size_in_bytes() == 0) return 0;
  return *CheckedProduct(absl::MakeConstSpan(tensor.shape()).subspan(begin, end - begin));
}

int64_t BytesAfter(const Tensor& tensor, int axis) {
  return Span(tensor, axis + 1, Count(tensor.shape())) * SizeOf(ToDType(tensor.type()));
}

const char* BytesOf(const Tensor& tensor) { return static_cast<const char*>(tensor.data()); }

}  // namespace

Tensor AllocateTensor(DType type, std::vector<int64_t> shape, char** data) {
  const auto size = static_cast<size_t>(*CheckedProduct(shape, SizeOf(type)));
  const auto owner = std::make_shared<Bytes>(Bytes::Allocate(size, data));
  return {ToElementType(type), std::move(shape), *data, size, owner};
}

std::string TypeOf(const Tensor& tensor) {
  return absl::StrCat(NameOf(tensor.type()), "[", absl::StrJoin(tensor.shape(), ", "), "]");
}

Tensor TensorOf(const DefaultSpec& fallback, const Signature& signature) {
  return {ToElementType(signature.inputs[fallback.input].spec.dtype), fallback.shape,
          fallback.elements.data(), fallback.elements.size()};
}

// The moved axis changes places with the run of axes that it passes.
Tensor MoveAxis(const Tensor& tensor, int from, int to) {
  const auto [low, high] = std::minmax(from, to);
  const int split = from < to ? low + 1 : high;
  std::vector<int64_t> shape = tensor.shape();
  std::rotate(shape.begin() + low, shape.begin() + split, shape.begin() + high + 1);
  char* next = nullptr;
  Tensor moved = AllocateTensor(ToDType(tensor.type()), shape, &next);
  const int64_t first = Span(tensor, low, split);
  const int64_t second = Span(tensor, split, high + 1);
  const int64_t run = BytesAfter(tensor, high);
  for (int64_t outer = 0; outer < Span(tensor, 0, low); ++outer) {
    for (int64_t j = 0; j < second; ++j) {
      for (int64_t i = 0; i < first; ++i, next += run)
        CopyBytes(next, BytesOf(tensor) + ((outer * first + i) * second + j) * run, run);
    }
  }
  return moved;
}

Tensor Concatenate(absl::Span<const Tensor> pieces, int axis) {
  std::vector<int64_t> shape = pieces[0].shape();
  for (const Tensor& piece : pieces.subspan(1)) shape[axis] += piece.shape()[axis];
  char* next = nullptr;
  Tensor whole = AllocateTensor(ToDType(pieces[0].type()), shape, &next);
  const int64_t slice = BytesAfter(whole, axis);
  for (int64_t outer = 0; outer < Span(whole, 0, axis); ++outer) {
    for (const Tensor& piece : pieces) {
      const int64_t run = piece.shape()[axis] * slice;
      CopyBytes(next, BytesOf(piece) + outer * run, run);
      next += run;
    }
  }
  return whole;
}

Tensor Window(const Tensor& tensor, int axis, int64_t start, int64_t length) {
  std::vector<int64_t> shape = tensor.shape();
  const int64_t extent = std::exchange(shape[axis], length);
  char* data = nullptr;
  Tensor window = AllocateTensor(ToDType(tensor.type()), shape, &data);
  const int64_t first = std::max<int64_t>(start, 0);
  const int64_t count = std::min(start + length, extent) - first;
  const int64_t slice = BytesAfter(tensor, axis);
  for (int64_t outer = 0; count > 0 && outer < Span(tensor, 0, axis); ++outer) {
    CopyBytes(data + (outer * length + first - start) * slice,
              BytesOf(tensor) + (outer * extent + first) * slice, count * slice);
  }
  return window;
}

Tensor Reshaped(const Tensor& tensor, std::vector<int64_t> shape) {
  return {tensor.type(), std::move(shape), tensor.data(), tensor.size_in_bytes(),
          std::make_shared<Tensor>(tensor)};
}

}  // namespace limber
