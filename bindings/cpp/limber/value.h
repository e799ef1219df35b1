// What goes into and comes out of a model.

#ifndef LIMBER_VALUE_H_
#define LIMBER_VALUE_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/types/span.h"

namespace limber {

enum class ElementType : uint8_t {
  kBool,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUint8,
  kUint16,
  kUint32,
  kUint64,
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
};

// Where a tensor's elements lie. kCuda is the first visible GPU, where the work that makes an input
// must be done, or queued on the legacy default stream.
enum class Device : uint8_t { kCpu, kCuda };

// NumPy's name for the type, such as "float32".
const char* NameOf(ElementType type);

template <typename T>
  requires std::is_arithmetic_v<T> && (sizeof(T) <= 8) && (std::is_integral_v<T> || sizeof(T) >= 4)
constexpr ElementType ElementTypeOf() {
  if (std::is_same_v<T, bool>) return ElementType::kBool;
  if (std::is_floating_point_v<T>)
    return sizeof(T) == 4 ? ElementType::kFloat32 : ElementType::kFloat64;
  constexpr ElementType kSigned[] = {ElementType::kInt8, ElementType::kInt16, ElementType::kInt32,
                                     ElementType::kInt64};
  constexpr ElementType kUnsigned[] = {ElementType::kUint8, ElementType::kUint16,
                                       ElementType::kUint32, ElementType::kUint64};
  const int doublings = (sizeof(T) > 1) + (sizeof(T) > 2) + (sizeof(T) > 4);
  return std::is_signed_v<T> ? kSigned[doublings] : kUnsigned[doublings];
}

// A dense row-major array that Limber only ever reads. Copies share the elements.
class Tensor {
 public:
  // Refers to `size` bytes at `data`, aligned to their element type. `owner` is held for as long
  // as the tensor lives; without one, the caller keeps the elements alive.
  Tensor(ElementType type, std::vector<int64_t> shape, const void* data, size_t size,
         std::shared_ptr<const void> owner = nullptr, Device device = Device::kCpu)
      : type_(type),
        device_(device),
        shape_(std::move(shape)),
        data_(data),
        size_(size),
        owner_(std::move(owner)) {}

  // Refers to the elements of a vector, an array or a span, which the caller keeps alive.
  template <typename Container>
  static Tensor Borrow(const Container& elements, std::vector<int64_t> shape) {
    using T = std::remove_cvref_t<decltype(*std::data(elements))>;
    return {ElementTypeOf<T>(), std::move(shape), std::data(elements),
            std::size(elements) * sizeof(T)};
  }
  template <typename Container>
  static Tensor Borrow(const Container&& elements, std::vector<int64_t> shape) = delete;

  ElementType type() const { return type_; }
  Device device() const { return device_; }
  const std::vector<int64_t>& shape() const { return shape_; }
  const void* data() const { return data_; }
  size_t size_in_bytes() const { return size_; }

  // Empty if T is not the element type, or if they are on a GPU.
  template <typename T>
  absl::Span<const T> elements() const {
    if (ElementTypeOf<T>() != type_ || device_ != Device::kCpu) return {};
    return {static_cast<const T*>(data_), size_ / sizeof(T)};
  }

 private:
  ElementType type_;
  Device device_;
  std::vector<int64_t> shape_;
  const void* data_;
  size_t size_;
  std::shared_ptr<const void> owner_;
};

// A tensor, a list of values, or a node of an algebraic data type. An optional is a list of at
// most one value. Values are immutable and cheap to copy, and may nest to any depth.
class Value {
 public:
  Value(Tensor tensor);  // NOLINT(google-explicit-constructor)
  static Value List(std::vector<Value> elements);
  static Value Node(std::string constructor, std::vector<Value> fields = {});

  // Null unless it is a tensor.
  const Tensor* tensor() const;
  // Empty unless it is a node.
  const std::string& constructor() const;
  // A list's elements or a node's fields.
  const std::vector<Value>& children() const;

 private:
  struct Content;
  explicit Value(std::shared_ptr<Content> content) : content_(std::move(content)) {}

  std::shared_ptr<Content> content_;
};

}  // namespace limber

#endif  // LIMBER_VALUE_H_
