#include "kernels/cuda/gemm.h"

#include <algorithm>

#include "support/arithmetic.h"

namespace limber::kernels::cuda {
namespace {

constexpr int64_t kMaxCalls = 64;

// Row variables that step through all three operands as one.
struct Axis {
  int64_t extent = 1;
  int64_t lhs = 0;
  int64_t rhs = 0;
  int64_t out = 0;
};

std::vector<Axis> RowAxes(const Kernel& kernel, const Product& product, const int64_t* parameters) {
  std::vector<Axis> axes;
  int64_t out = kernel.extents[kernel.rank - 1].Resolve(parameters);
  for (int v = kernel.rank - 2; v >= 0; --v) {
    const Axis axis = {kernel.extents[v].Resolve(parameters),
                       product.lhs.row_strides[v].Resolve(parameters),
                       product.rhs.row_strides[v].Resolve(parameters), out};
    out *= axis.extent;
    if (axis.extent == 1) continue;
    if (!axes.empty() && axis.lhs == axes.back().lhs * axes.back().extent &&
        axis.rhs == axes.back().rhs * axes.back().extent) {
      axes.back().extent *= axis.extent;
    } else {
      axes.push_back(axis);
    }
  }
  return axes;
}

// Removes the longest axis that suits, or gives one of extent 1.
template <typename Predicate>
Axis TakeLongest(std::vector<Axis>& axes, Predicate suits) {
  const auto length = [&](const Axis& axis) { return suits(axis) ? axis.extent : 0; };
  const auto longest = std::ranges::max_element(axes, {}, length);
  if (longest == axes.end() || length(*longest) == 0) return {};
  const Axis taken = *longest;
  axes.erase(longest);
  return taken;
}

std::vector<Gemm> Repeated(const std::vector<Gemm>& calls, const Axis& axis) {
  std::vector<Gemm> repeated;
  for (int64_t i = 0; i < axis.extent; ++i) {
    for (Gemm call : calls) {
      call.lhs.offset += i * axis.lhs;
      call.rhs.offset += i * axis.rhs;
      call.out.offset += i * axis.out;
      repeated.push_back(call);
    }
  }
  return repeated;
}

}  // namespace

std::optional<std::vector<Gemm>> PlanGemms(const Kernel& kernel, const Product& product,
                                           const int64_t* parameters) {
  const int64_t columns = kernel.extents[kernel.rank - 1].Resolve(parameters);
  const int64_t depth = product.depth.Resolve(parameters);
  if (product.layout != Layout::kStrided || depth <= 0) return std::nullopt;
  std::vector<Axis> axes = RowAxes(kernel, product, parameters);
  const Axis rows = TakeLongest(axes, [](const Axis& a) { return a.rhs == 0 && a.lhs > 0; });
  if (rows.extent <= kMaxRowsForOwnCode) return std::nullopt;
  const Axis batch = TakeLongest(axes, [](const Axis& a) { return a.rhs >= 0 && a.lhs >= 0; });

  // The stride along an extent of 1 means nothing, but cuBLAS still checks it.
  const int64_t depth_stride = product.depth_stride.Resolve(parameters);
  const int64_t column_stride = product.column_stride.Resolve(parameters);
  const bool transposes = column_stride != 1 && columns != 1;
  const int64_t leading = transposes ? column_stride : (depth == 1 ? columns : depth_stride);
  if (transposes ? (depth_stride != 1 && depth != 1) || leading < depth : leading < columns)
    return std::nullopt;

  // The rows of a convolution overlap, which cuBLAS refuses, so those go a stride at a time.
  const int64_t piece = std::min(depth, rows.lhs);
  double count = static_cast<double>(CeilDivide(depth, piece));
  for (const Axis& axis : axes) count *= static_cast<double>(axis.extent);
  if (count > kMaxCalls || std::max({columns, depth, leading, rows.extent, rows.lhs, rows.out,
                                     batch.extent}) > INT32_MAX)
    return std::nullopt;

  const auto narrow = [](int64_t size) { return static_cast<int>(size); };
  std::vector<Gemm> calls;
  for (int64_t k = 0; k < depth; k += piece) {
    calls.push_back(
        {.transposes_rhs = transposes,
         .columns = narrow(columns),
         .rows = narrow(rows.extent),
         .depth = narrow(std::min(piece, depth - k)),
         .batch = narrow(batch.extent),
         .accumulates = k > 0,
         .rhs = {product.rhs.offset.Resolve(parameters) + k * depth_stride, narrow(leading),
                 batch.rhs},
         .lhs = {product.lhs.offset.Resolve(parameters) + k, narrow(rows.lhs), batch.lhs},
         .out = {0, narrow(rows.out), batch.out}});
  }
  for (const Axis& axis : axes) calls = Repeated(calls, axis);
  return calls;
}

}  // namespace limber::kernels::cuda
