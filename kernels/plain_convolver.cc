#include "kernels/plain_convolver.h"

#include <algorithm>
#include <cstring>

#include "support/arithmetic.h"

namespace limber::kernels {
namespace {

constexpr int64_t kBlock = ConvolutionTile::kFilterUnit;
// The sums of this many positions stay in the registers of any machine.
constexpr int kStrip = 4;
using Half = float __attribute__((vector_size(kBlock / 2 * sizeof(float)), aligned(4), may_alias));

// How far the element at `index` times `steps` is from the first of a tile's input.
int64_t OffsetOf(const ConvolutionTile& tile, const ConvolutionTile::Extents& index,
                 const ConvolutionTile::Extents& steps) {
  int64_t offset = 0;
  for (int a = 0; a < Count(index); ++a) offset = offset * tile.sizes[a] + index[a] * steps[a];
  return offset * tile.groups * tile.channels;
}

// One block of filters over the windows that start at `windows`.
void ConvolveStrip(const ConvolutionTile& tile, const float* const* windows, const float* weights,
                   float* const* results) {
  Half sums[kStrip][2] = {};
  const auto* factors = reinterpret_cast<const Half*>(weights);
  const int64_t step = OffsetOf(tile, {0, 0, 1}, tile.dilations);
  for (int64_t i = 0; i < tile.kernel[0]; ++i) {
    for (int64_t j = 0; j < tile.kernel[1]; ++j) {
      int64_t tap = OffsetOf(tile, {i, j, 0}, tile.dilations);
      for (int64_t k = 0; k < tile.kernel[2]; ++k, tap += step) {
        for (int64_t c = 0; c < tile.channels; ++c, factors += 2) {
#pragma GCC unroll 4
          for (int p = 0; p < kStrip; ++p) {
            sums[p][0] += windows[p][tap + c] * factors[0];
            sums[p][1] += windows[p][tap + c] * factors[1];
          }
        }
      }
    }
  }
  for (int p = 0; p < kStrip; ++p) std::memcpy(results[p], sums[p], sizeof sums[p]);
}

}  // namespace

bool PlainConvolver::Run(const float* x, const float* weights, float* y, void* /*scratch*/) const {
  const int64_t count = *CheckedProduct(tile_.positions);
  const int64_t block_floats = *CheckedProduct(tile_.kernel, tile_.channels * kBlock);
  ConvolutionTile::Extents position = {};
  for (int64_t first = 0; first < count; first += kStrip) {
    const float* windows[kStrip];
    float* results[kStrip];
    for (int p = 0; p < kStrip; ++p) {  // The last strip repeats the last position.
      windows[p] = x + OffsetOf(tile_, position, tile_.strides);
      results[p] = y + std::min(first + p, count - 1) * tile_.groups * tile_.filters;
      if (first + p + 1 < count) NextIndex(tile_.positions, absl::MakeSpan(position));
    }
    const float* block = weights;
    for (int64_t group = 0; group < tile_.groups; ++group) {
      for (int64_t filter = 0; filter < tile_.filters; filter += kBlock, block += block_floats) {
        ConvolveStrip(tile_, windows, block, results);
        for (float*& result : results) result += kBlock;
      }
      for (const float*& window : windows) window += tile_.channels;
    }
  }
  return true;
}

}  // namespace limber::kernels
