// The routine `convolution`. It cuts a call into tiles of a few groups and a few hundred positions,
// copies each with its padding into scratch memory, and has a TileConvolver multiply it there. So a
// library sees only small, sane shapes, and few of them whatever the sizes of the input. The tiles
// do not depend on the number of threads, and so neither do the results.

#ifndef LIMBER_KERNELS_CONVOLUTION_H_
#define LIMBER_KERNELS_CONVOLUTION_H_

#include <array>
#include <cstdint>
#include <memory>

#include "absl/functional/function_ref.h"
#include "kernels/backend.h"

namespace limber::kernels {

// A convolution without padding, of x[sizes..., groups, channels] into
// y[positions..., groups, filters].
struct ConvolutionTile {
  static constexpr int64_t kFilterUnit = 8;
  using Extents = std::array<int64_t, 3>;

  auto operator<=>(const ConvolutionTile&) const = default;

  int64_t groups, channels;
  int64_t filters;  // A multiple of kFilterUnit.
  Extents sizes, kernel, strides, dilations, positions;
};

// Code for tiles of one shape, which is safe to run from several threads at once.
class TileConvolver {
 public:
  virtual ~TileConvolver() = default;

  // The weights are [groups, blocks, kernel..., channels, filter_block], filled up with zeros.
  virtual int64_t filter_block() const = 0;
  virtual int64_t scratch_bytes() const = 0;
  // Returns false if memory ran out.
  virtual bool Run(const float* x, const float* weights, float* y, void* scratch) const = 0;
};

// Gives null to leave a shape to plain C++.
using TileLibrary = absl::FunctionRef<std::shared_ptr<const TileConvolver>(const ConvolutionTile&)>;

Outcome RunConvolution(const Launch& launch, TileLibrary library);
// All in plain C++.
Outcome RunConvolution(const Launch& launch);

}  // namespace limber::kernels

#endif  // LIMBER_KERNELS_CONVOLUTION_H_
