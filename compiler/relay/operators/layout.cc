#include "compiler/relay/operators/layout.h"

#include <algorithm>

#include "compiler/ops/shape.h"
#include "support/text.h"

namespace limber::relay {

Tensor Layout::In(Tensor x) const { return Transpose(x, order); }

Tensor Layout::Out(Tensor x) const {
  Axes inverse(order.size());
  for (int axis = 0; axis < Count(order); ++axis) inverse[order[axis]] = axis;
  return Transpose(x, inverse);
}

absl::StatusOr<Layout> ReadLayout(Op o, const std::string& name, const std::string& standard) {
  Layout layout = {o.String(name, standard), {}};
  if (!std::ranges::is_permutation(layout.text, standard))
    return Invalid("expects ", name, " to be an order of ", standard, ", but has ",
                   Quoted(layout.text));
  for (const char letter : standard)
    layout.order.push_back(static_cast<int>(layout.text.find(letter)));
  return layout;
}

absl::StatusOr<Layout> ReadImageLayout(Op o, int spatial, const std::string& name) {
  ASSIGN_OR_RETURN(Layout layout, ReadLayout(o, name, "NC" + SpatialLetters(spatial)));
  RETURN_IF_ERROR(o.OfRank(0, spatial + 2, spatial + 2).status());
  return layout;
}

absl::StatusOr<Layout> ReadResultLayout(Op o, const Layout& input) {
  if (o.String("out_layout", "").empty()) return input;
  return ReadLayout(o, "out_layout", "NC" + SpatialLetters(Count(input.order) - 2));
}

absl::StatusOr<std::vector<int64_t>> ReadList(Op o, const std::string& name, int count,
                                              int64_t least) {
  const std::vector<int64_t> given = o.Ints(name, {std::max<int64_t>(least, 0)});
  const auto is_sane = [&](int64_t value) { return value >= least && value <= kMaxExtent; };
  if (given.empty() || count % Count(given) != 0 || !std::ranges::all_of(given, is_sane))
    return Invalid("expects ", Plural(count, "value"), " of at least ", least, " as ", name);
  std::vector<int64_t> values(count);
  for (int i = 0; i < count; ++i) values[i] = given[i % Count(given)];
  return values;
}

absl::StatusOr<ops::Window> ReadWindow(Op o, const Dims& kernel, int64_t least_padding,
                                       const std::string& dilation_name) {
  const int count = Count(kernel);
  ASSIGN_OR_RETURN(const auto strides, ReadList(o, "strides", count, 1));
  ASSIGN_OR_RETURN(const auto dilations, ReadList(o, dilation_name, count, 1));
  ASSIGN_OR_RETURN(const auto padding, ReadList(o, "padding", 2 * count, least_padding));
  ops::Window window;
  for (int a = 0; a < count; ++a) {
    o.c.Require(Less(0, kernel[a]), Message::Of("has an empty kernel"));
    window.push_back({kernel[a], strides[a], dilations[a], padding[a], padding[count + a]});
  }
  return window;
}

}  // namespace limber::relay
