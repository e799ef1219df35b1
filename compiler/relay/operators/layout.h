// The attributes that say how images and the windows over them are laid out.

#ifndef LIMBER_COMPILER_RELAY_OPERATORS_LAYOUT_H_
#define LIMBER_COMPILER_RELAY_OPERATORS_LAYOUT_H_

#include <string>
#include <vector>

#include "compiler/ops/window.h"
#include "compiler/relay/operation.h"

namespace limber::relay {

// A layout such as NHWC, and the way between it and the composites' NCHW.
struct Layout {
  Tensor In(Tensor x) const;
  Tensor Out(Tensor x) const;

  std::string text;
  Axes order;
};

// The letters of the last `count` spatial axes.
inline std::string SpatialLetters(int count) { return std::string("DHW").substr(3 - count); }

// The attribute `name` as an order of `standard`, which is its default.
absl::StatusOr<Layout> ReadLayout(Op o, const std::string& name, const std::string& standard);
// The same for the first argument, whose rank is checked.
absl::StatusOr<Layout> ReadImageLayout(Op o, int spatial, const std::string& name = "layout");
// The attribute out_layout, which is the input's by default.
absl::StatusOr<Layout> ReadResultLayout(Op o, const Layout& input);

// A list may be given once for all axes, and padding also once for both sides. Its default is
// `least` throughout, or 0 if that is negative.
absl::StatusOr<std::vector<int64_t>> ReadList(Op o, const std::string& name, int count,
                                              int64_t least);

absl::StatusOr<ops::Window> ReadWindow(Op o, const Dims& kernel, int64_t least_padding = 0,
                                       const std::string& dilation_name = "dilation");

}  // namespace limber::relay

#endif  // LIMBER_COMPILER_RELAY_OPERATORS_LAYOUT_H_
