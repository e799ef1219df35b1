#ifndef LIMBER_KERNELS_PLAIN_CONVOLVER_H_
#define LIMBER_KERNELS_PLAIN_CONVOLVER_H_

#include "kernels/convolution.h"

namespace limber::kernels {

// Convolves tiles in portable C++, for the reference back end and for builds without oneDNN.
class PlainConvolver : public TileConvolver {
 public:
  explicit PlainConvolver(const ConvolutionTile& tile) : tile_(tile) {}

  int64_t filter_block() const override { return ConvolutionTile::kFilterUnit; }
  int64_t scratch_bytes() const override { return 0; }
  bool Run(const float* x, const float* weights, float* y, void* scratch) const override;

 private:
  ConvolutionTile tile_;
};

}  // namespace limber::kernels

#endif  // LIMBER_KERNELS_PLAIN_CONVOLVER_H_
