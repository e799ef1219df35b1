// Says a product in the terms of cuBLAS, whose matrices are column-major. A row-major result is
// its own transpose there, so the operands change places: out' = rhs' * lhs'.

#ifndef LIMBER_KERNELS_CUDA_GEMM_H_
#define LIMBER_KERNELS_CUDA_GEMM_H_

#include <optional>
#include <vector>

#include "kernels/description.h"

namespace limber::kernels::cuda {

// More rows that share their weights go to cuBLAS.
inline constexpr int64_t kMaxRowsForOwnCode = 8;

// One strided batched call. Offsets and strides are in elements.
struct Gemm {
  friend bool operator==(const Gemm&, const Gemm&) = default;

  struct Operand {
    friend bool operator==(const Operand&, const Operand&) = default;

    int64_t offset;
    int leading;  // From one column of cuBLAS's matrix to the next.
    int64_t batch_stride;
  };

  bool transposes_rhs;
  int columns;
  int rows;
  int depth;
  int batch;
  bool accumulates;
  Operand rhs;
  Operand lhs;
  Operand out;
};

// The calls that write the product to a dense [rows, columns]. Nothing if its layout does not suit
// cuBLAS, or if so few rows share a right-hand side that the kernel's own code is the better way.
// The kernel's domain must not be empty, and its buffers must have been checked.
std::optional<std::vector<Gemm>> PlanGemms(const Kernel& kernel, const Product& product,
                                           const int64_t* parameters);

}  // namespace limber::kernels::cuda

#endif  // LIMBER_KERNELS_CUDA_GEMM_H_
