// A product of two float32 is exact in float64, so it does not matter whether the host fuses it
// with the sum, and each sum takes its terms in order.

#include "compiler/passes/constant_product.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "support/arithmetic.h"
#include "support/widest_vectors.h"

namespace limber::passes {
namespace {

// A tile's sums fit sixteen registers with its operands.
constexpr int kTileRows = 6;
constexpr int kTileVectors = 2;

struct TiledProduct {
  template <int kVectorBytes>
  [[gnu::always_inline]] static void Run(const WeightMatrix* lhs, const WeightMatrix* rhs,
                                         float* out) {
    constexpr int kLanes = kVectorBytes / sizeof(double);
    constexpr int kWidth = kTileVectors * kLanes;
    using Vector [[gnu::vector_size(kVectorBytes)]] = double;
    const int64_t depth = rhs->depth();
    const int64_t columns = rhs->columns();
    std::vector<double> panels(RoundUp(columns, kWidth) * depth);
    for (int64_t k = 0; k < depth; ++k) {
      for (int64_t c = 0; c < columns; ++c)
        panels[(c / kWidth * depth + k) * kWidth + c % kWidth] = rhs->At(k, c);
    }
    std::vector<std::array<double, kTileRows>> band(depth);
    for (int64_t top = 0; top < lhs->depth(); top += kTileRows) {
      const int64_t height = std::min<int64_t>(kTileRows, lhs->depth() - top);
      for (int64_t r = 0; r < height; ++r) {
        for (int64_t k = 0; k < depth; ++k) band[k][r] = lhs->At(top + r, k);
      }
      for (int64_t left = 0; left < columns; left += kWidth) {
        Vector sums[kTileRows * kTileVectors] = {};
        for (int64_t k = 0; k < depth; ++k) {
#pragma clang loop unroll(full)
          for (int i = 0; i < kTileRows * kTileVectors; ++i) {
            Vector weights;
            std::memcpy(&weights, &panels[left * depth + k * kWidth + i % kTileVectors * kLanes],
                        sizeof weights);
            sums[i] += band[k][i / kTileVectors] * weights;
          }
        }
        double tile[kTileRows][kWidth];
        std::memcpy(tile, sums, sizeof tile);
        for (int64_t r = 0; r < height; ++r) {
          std::copy_n(tile[r], std::min<int64_t>(kWidth, columns - left),
                      out + (top + r) * columns + left);
        }
      }
    }
  }
};

}  // namespace

Bytes MultiplyConstants(const WeightMatrix& lhs, const WeightMatrix& rhs) {
  char* data = nullptr;
  Bytes product = Bytes::Allocate(4 * lhs.depth() * rhs.columns(), &data);
  RunWithWidestVectors<TiledProduct>(&lhs, &rhs, reinterpret_cast<float*>(data));
  return product;
}

}  // namespace limber::passes
