#ifndef LIMBER_IR_CORE_DTYPE_H_
#define LIMBER_IR_CORE_DTYPE_H_

#include <cstdint>
#include <optional>

#include "absl/strings/string_view.h"

namespace limber {

// Name, NumPy's name, bytes and family. A bool is 0 or 1. Rows are only ever appended: their
// numbers are part of the file format, and mean nothing else.
// clang-format off
#define LIMBER_DTYPES(X)                  \
  X(Bool, "bool",     1, kBool)           \
  X(I8,   "int8",     1, kSigned)         \
  X(I16,  "int16",    2, kSigned)         \
  X(I32,  "int32",    4, kSigned)         \
  X(I64,  "int64",    8, kSigned)         \
  X(U8,   "uint8",    1, kUnsigned)       \
  X(U16,  "uint16",   2, kUnsigned)       \
  X(U32,  "uint32",   4, kUnsigned)       \
  X(U64,  "uint64",   8, kUnsigned)       \
  X(F16,  "float16",  2, kFloat)          \
  X(BF16, "bfloat16", 2, kFloat)          \
  X(F32,  "float32",  4, kFloat)          \
  X(F64,  "float64",  8, kFloat)
// clang-format on

enum class DType : uint8_t {
#define LIMBER_ENUMERATOR(name, ...) k##name,
  LIMBER_DTYPES(LIMBER_ENUMERATOR)
#undef LIMBER_ENUMERATOR
};

struct DTypeInfo {
  enum Family : uint8_t { kBool, kSigned, kUnsigned, kFloat };

  const char* name;
  int bytes;
  Family family;
};

inline constexpr DTypeInfo kDTypes[] = {
#define LIMBER_ROW(name, text, bytes, family) {text, bytes, DTypeInfo::family},
    LIMBER_DTYPES(LIMBER_ROW)
#undef LIMBER_ROW
};
inline constexpr int kNumDTypes = sizeof kDTypes / sizeof *kDTypes;

constexpr const DTypeInfo& InfoOf(DType type) { return kDTypes[static_cast<int>(type)]; }
constexpr int SizeOf(DType type) { return InfoOf(type).bytes; }

constexpr bool IsFloat(DType type) { return InfoOf(type).family == DTypeInfo::kFloat; }
constexpr bool IsSignedInteger(DType type) { return InfoOf(type).family == DTypeInfo::kSigned; }
constexpr bool IsInteger(DType type) {
  return IsSignedInteger(type) || InfoOf(type).family == DTypeInfo::kUnsigned;
}
// The 16-bit floats are for storage: they are cast to float32 for arithmetic.
constexpr bool IsHalf(DType type) { return IsFloat(type) && SizeOf(type) == 2; }

constexpr const char* NameOf(DType type) { return InfoOf(type).name; }
std::optional<DType> DTypeNamed(absl::string_view name);

}  // namespace limber

#endif  // LIMBER_IR_CORE_DTYPE_H_
