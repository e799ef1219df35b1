#ifndef LIMBER_COMPILER_OPS_FOURIER_H_
#define LIMBER_COMPILER_OPS_FOURIER_H_

#include "compiler/ops/tensor.h"

namespace limber::ops {

// The discrete Fourier transform of x[..., samples, 1 or 2], cut or padded to `length`, as
// [..., bins, 2]. The last axis holds the real part and any imaginary one. `bins` is at most
// `length`.
Tensor FourierTransform(Tensor x, const Dim& length, const Dim& bins, bool inverse);

// As products with the transform's matrix, which suits the frame sizes of speech.
Tensor Decompose(Composer& c, ir::FourierOp fourier);

}  // namespace limber::ops

#endif  // LIMBER_COMPILER_OPS_FOURIER_H_
