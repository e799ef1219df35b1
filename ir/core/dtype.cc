#include "ir/core/dtype.h"

namespace limber {

std::optional<DType> DTypeNamed(absl::string_view name) {
  for (int i = 0; i < kNumDTypes; ++i) {
    if (name == NameOf(static_cast<DType>(i))) return static_cast<DType>(i);
  }
  return std::nullopt;
}

}  // namespace limber
