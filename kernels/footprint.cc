#include "kernels/footprint.h"

#include <algorithm>

#include "ir/core/limits.h"
#include "support/arithmetic.h"

namespace limber::kernels {
namespace {

int64_t PanelElements(int64_t depth, int64_t columns) {
  if (columns > kMaxExtent) return INT64_MAX;
  return CheckedProduct({depth, RoundUp(std::max<int64_t>(columns, 0), kPanelWidth)})
      .value_or(INT64_MAX);
}

}  // namespace

Footprint::Footprint(const Kernel& kernel) : kernel_(kernel), static_bytes_(kernel.buffers.size()) {
  for (const Node& node : kernel.nodes) {
    if (node.kind == NodeKind::kLoad) Add(node.access);
  }
  for (const Store& store : kernel.stores) Add(store.access);
  const Size columns = kernel.extents[kernel.rank - 1];
  if (const std::optional<Mixing>& mixing = kernel.mixing) {
    Add(mixing->values, {{columns, mixing->value_stride}, {mixing->width, {1}}});
    Add(mixing->out, {{mixing->width, {1}}});
  }
  for (const Product& product : kernel.products) {
    Add(product.lhs, {{product.depth, {1}}});
    if (product.layout == Layout::kStrided) {
      Add(product.rhs, {{product.depth, product.depth_stride}, {columns, product.column_stride}});
    } else {
      // Packed weights have a static shape.
      Add(product.rhs, {{{PanelElements(StoredDepthOf(kernel, product),
                                        columns.is_parameter ? INT64_MAX : columns.value)},
                         {1}}});
    }
  }
}

void Footprint::Add(const Access& access) {
  Box box = {access.buffer, SizeOf(kernel_.buffers[access.buffer]), access.offset};
  for (const Subscript& subscript : access.subscripts)
    box.axes.push_back({subscript.extent, subscript.stride});
  Add(std::move(box));
}

void Footprint::Add(const Matrix& matrix, Axes inner_axes) {
  Box box = {matrix.buffer, SizeOf(kernel_.buffers[matrix.buffer]), matrix.offset,
             std::move(inner_axes)};
  for (int v = 0; v < Count(matrix.row_strides); ++v) {
    if (!matrix.row_strides[v].Is(0))
      box.axes.push_back({kernel_.extents[v], matrix.row_strides[v]});
  }
  Add(std::move(box));
}

void Footprint::Add(Box box) {
  const auto varies = [](const Axis& axis) {
    return axis.extent.is_parameter || axis.stride.is_parameter;
  };
  if (!box.offset.is_parameter && std::ranges::none_of(box.axes, varies)) {
    static_bytes_[box.buffer] = std::max(static_bytes_[box.buffer], BytesNeeded(box, nullptr));
  } else if (std::ranges::find(dynamic_boxes_, box) == dynamic_boxes_.end()) {
    dynamic_boxes_.push_back(std::move(box));
  }
}

int64_t Footprint::BytesNeeded(const Box& box, const int64_t* parameters) {
  int64_t first = box.offset.Resolve(parameters);
  int64_t last = first;
  bool overflowed = false;
  for (const Axis& axis : box.axes) {
    const int64_t extent = axis.extent.Resolve(parameters);
    if (extent <= 0) return 0;
    int64_t span = 0;
    overflowed |= __builtin_mul_overflow(extent - 1, axis.stride.Resolve(parameters), &span);
    int64_t& end = span < 0 ? first : last;
    overflowed |= __builtin_add_overflow(end, span, &end);
  }
  return overflowed || first < 0 || last > kMaxTensorBytes ? INT64_MAX
                                                           : (last + 1) * box.element_bytes;
}

std::optional<Domain> Footprint::Check(const Launch& launch) const {
  Domain domain = {1, kernel_.extents[kernel_.rank - 1].Resolve(launch.parameters)};
  bool fits = domain.columns <= kMaxTensorBytes;
  for (int v = 0; v < kernel_.rank - 1; ++v) {
    const int64_t extent = kernel_.extents[v].Resolve(launch.parameters);
    if (extent <= 0) return Domain{0, 0};
    fits &= !__builtin_mul_overflow(domain.rows, extent, &domain.rows);
  }
  // To mix no columns is to write zeros.
  if (domain.columns <= 0 && !kernel_.mixing) return Domain{0, 0};
  domain.columns = std::max<int64_t>(domain.columns, 0);
  fits &= domain.rows <= kMaxTensorBytes;
  for (size_t b = 0; b < static_bytes_.size(); ++b)
    if (static_bytes_[b] > launch.buffer_bytes[b]) return std::nullopt;
  for (const Box& box : dynamic_boxes_)
    fits &= BytesNeeded(box, launch.parameters) <= launch.buffer_bytes[box.buffer];
  return fits ? std::optional(domain) : std::nullopt;
}

Work EstimateWork(const Kernel& kernel, const Launch& launch) {
  const auto size = [&](const Size& s) {
    return static_cast<double>(s.Resolve(launch.parameters));
  };
  const auto points = [&](VariableSet variables) {
    double count = 1;
    for (int v = 0; v < Count(kernel.extents); ++v)
      count *= variables >> v & 1 ? size(kernel.extents[v]) : 1;
    return count;
  };
  const std::vector<VariableSet> free = FreeVariables(kernel);
  Work work;
  std::vector<double> touched(kernel.buffers.size(), kernel.routine ? kMaxTensorBytes : 0);
  for (int n = 0; n < Count(kernel.nodes); ++n) {
    const Node& node = kernel.nodes[n];
    if (node.kind == NodeKind::kLoad) touched[node.access.buffer] += points(free[n]);
    if (node.kind == NodeKind::kApply && IsFloat(node.type)) work.operations += points(free[n]);
    if (node.kind == NodeKind::kReduce) work.operations += points(free[node.operands[0]]);
    if (node.kind != NodeKind::kProduct) continue;
    const Product& product = kernel.products[node.value];
    const double multiplications = points(free[n]) * size(product.depth);
    work.operations += 2 * multiplications;
    touched[product.rhs.buffer] += multiplications;
    touched[product.lhs.buffer] += multiplications / size(kernel.extents[kernel.rank - 1]);
  }
  if (const std::optional<Mixing>& mixing = kernel.mixing) {
    const double multiplications =
        points(~VariableSet{0} >> (kMaxVariables - kernel.rank)) * size(mixing->width);
    work.operations += 2 * multiplications;
    touched[mixing->values.buffer] += multiplications;
    touched[mixing->out.buffer] += multiplications;
  }
  for (const Store& store : kernel.stores)
    touched[store.access.buffer] += points(~VariableSet{0} >> (kMaxVariables - kernel.rank));
  for (int b = 0; b < Count(touched); ++b) {
    work.bytes += std::min(touched[b] * SizeOf(kernel.buffers[b]),
                           static_cast<double>(launch.buffer_bytes[b]));
  }
  return work;
}

}  // namespace limber::kernels
