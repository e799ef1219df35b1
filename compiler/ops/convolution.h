// Convolutions of [batch, channels, spatial...] tensors, with any number of spatial axes.

#ifndef LIMBER_COMPILER_OPS_CONVOLUTION_H_
#define LIMBER_COMPILER_OPS_CONVOLUTION_H_

#include "compiler/ops/window.h"

namespace limber::ops {

// A convolution is written as a sum of at most this many matmuls.
inline constexpr int64_t kMaxMatMuls = 16;
// A depthwise filter's vectors can run along this many channels.
inline constexpr int64_t kMinVectorChannels = 4;

// `weights` are [filters, channels / groups, kernel...].
Tensor Convolve(Tensor x, Tensor weights, const Window& window, int64_t groups);

// As sums of matmuls that are at least this deep, or else as a plain sum of products. If the
// result will be transposed, a shallow one is computed that way round.
Tensor Decompose(Composer& c, ir::ConvolutionOp convolution, int64_t least_depth,
                 bool is_read_channels_first);

// Convolve for 8-bit inputs less their zero points, exactly, in int32. `weight_zero` may be a
// vector over the filters, and either may be left out.
Tensor ConvolveIntegers(Tensor x, Tensor x_zero, Tensor weights, Tensor weight_zero,
                        const Window& window, int64_t groups);

// `weights` are [channels, filters / groups, kernel...]. The window's padding is cropped from the
// result, or added to it as zeros if it is negative.
Tensor ConvolveTransposed(Tensor x, Tensor weights, const Window& window, int64_t groups);

}  // namespace limber::ops

#endif  // LIMBER_COMPILER_OPS_CONVOLUTION_H_
