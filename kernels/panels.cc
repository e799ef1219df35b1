#include "kernels/panels.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "support/arithmetic.h"

namespace limber::kernels {
namespace {

using Quad = float __attribute__((vector_size(16)));

// Writes four steps of a whole panel from columns that are contiguous along the depth.
void TransposeFourSteps(const char* from, int64_t column_bytes, char* to) {
  for (int c = 0; c < kPanelWidth; c += 4, from += 4 * column_bytes) {
    const auto column = [&](int i) { return LoadUnaligned<Quad>(from + i * column_bytes); };
    const Quad low[] = {__builtin_shufflevector(column(0), column(1), 0, 4, 1, 5),
                        __builtin_shufflevector(column(2), column(3), 0, 4, 1, 5)};
    const Quad high[] = {__builtin_shufflevector(column(0), column(1), 2, 6, 3, 7),
                         __builtin_shufflevector(column(2), column(3), 2, 6, 3, 7)};
    const Quad steps[] = {__builtin_shufflevector(low[0], low[1], 0, 1, 4, 5),
                          __builtin_shufflevector(low[0], low[1], 2, 3, 6, 7),
                          __builtin_shufflevector(high[0], high[1], 0, 1, 4, 5),
                          __builtin_shufflevector(high[0], high[1], 2, 3, 6, 7)};
    for (int k = 0; k < 4; ++k)
      std::memcpy(to + 4 * (k * kPanelWidth + c), &steps[k], sizeof(Quad));
  }
}

// Elements are moved as bytes, because weights lie at any alignment in a model's file.
template <int kBytes, int kStepDepth>
void Pack(const StridedMatrix& matrix, char* panels) {
  constexpr int64_t kRowBytes = int64_t{kPanelWidth} * kBytes;
  const int64_t step = matrix.column_stride * kBytes;
  for (int64_t first = 0; first < matrix.columns; first += kPanelWidth) {
    const int64_t width = std::min<int64_t>(kPanelWidth, matrix.columns - first);
    char* panel = panels + first * matrix.depth * kBytes;
    if (width < kPanelWidth) std::memset(panel, 0, matrix.depth * kRowBytes);
    int64_t k = 0;
    if (kBytes == 4 && matrix.depth_stride == 1 && width == kPanelWidth) {
      for (; k + 4 <= matrix.depth; k += 4)
        TransposeFourSteps(matrix.data + k * kBytes + first * step, step, panel + k * kRowBytes);
    }
    for (; k < matrix.depth; ++k) {
      const char* from = matrix.data + k * matrix.depth_stride * kBytes + first * step;
      char* to = panel + k / kStepDepth * kStepDepth * kRowBytes + k % kStepDepth * kBytes;
      if (kStepDepth == 1 && step == kBytes && width == kPanelWidth) {
        std::memcpy(to, from, kRowBytes);
      } else {
        for (int64_t c = 0; c < width; ++c)
          std::memcpy(to + c * kStepDepth * kBytes, from + c * step, kBytes);
      }
    }
  }
}

}  // namespace

void PackPanels(DType type, const StridedMatrix& matrix, char* panels) {
  static constexpr auto kPackers = []<size_t... kRow>(std::index_sequence<kRow...>) {
    return std::array{
        Pack<SizeOf(kWeightFormats[kRow].weights), kWeightFormats[kRow].depth_of_step>...};
  }(std::make_index_sequence<std::size(kWeightFormats)>());
  kPackers[FindWeightFormat(type) - kWeightFormats](matrix, panels);
}

Bytes PackPanels(DType type, const StridedMatrix& matrix) {
  char* data = nullptr;
  Bytes panels =
      Bytes::Allocate(RoundUp(matrix.columns, kPanelWidth) * matrix.depth * SizeOf(type), &data);
  PackPanels(type, matrix, data);
  return panels;
}

Bytes PackColumns(const StridedMatrix& matrix) {
  char* next = nullptr;
  Bytes columns = Bytes::Allocate(4 * matrix.columns * matrix.depth, &next);
  for (int64_t c = 0; c < matrix.columns; ++c) {
    for (int64_t k = 0; k < matrix.depth; ++k, next += 4)
      std::memcpy(next, matrix.data + 4 * (c * matrix.column_stride + k * matrix.depth_stride), 4);
  }
  return columns;
}

}  // namespace limber::kernels
