#ifndef LIMBER_KERNELS_PANELS_H_
#define LIMBER_KERNELS_PANELS_H_

#include <cstdint>

#include "kernels/description.h"
#include "support/bytes.h"

namespace limber::kernels {

// A matrix in memory, with strides in elements.
struct StridedMatrix {
  const char* data;
  int64_t depth;
  int64_t columns;
  int64_t depth_stride;
  int64_t column_stride;
};

// Where element (k, column) lies in Layout::kPanels.
inline int64_t PanelOffset(DType type, int64_t depth, int64_t k, int64_t column) {
  const int64_t step = WeightFormatOf(type).depth_of_step;
  const int64_t panel_start = column / kPanelWidth * depth * kPanelWidth;
  return panel_start + (k / step * kPanelWidth + column % kPanelWidth) * step + k % step;
}

// Writes the matrix in Layout::kPanels, padding included.
void PackPanels(DType type, const StridedMatrix& matrix, char* panels);
Bytes PackPanels(DType type, const StridedMatrix& matrix);

// A float32 matrix as [columns][depth].
Bytes PackColumns(const StridedMatrix& matrix);

}  // namespace limber::kernels

#endif  // LIMBER_KERNELS_PANELS_H_
