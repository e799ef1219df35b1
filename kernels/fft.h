// The fast Fourier transform, in O(n log n) at every length, for float and double.

#ifndef LIMBER_KERNELS_FFT_H_
#define LIMBER_KERNELS_FFT_H_

#include <cstdint>

namespace limber::kernels {

// The parameters of Routine::kFourier. 0 < bins <= length, samples <= length, and parts > 0.
struct FourierShape {
  int64_t rows;
  int64_t samples;
  int64_t parts;
  int64_t length;
  int64_t bins;
  bool is_inverse;
};

// The elements of scratch that a transform needs. That includes as many as its tables take on the
// heap, which thus count towards a limit on memory.
int64_t FourierScratch(const FourierShape& shape);

// The tables of the last few lengths are kept for all threads, unless they are long.
template <typename T>
void FourierTransform(const FourierShape& shape, const T* x, T* spectra, T* scratch);

}  // namespace limber::kernels

#endif  // LIMBER_KERNELS_FFT_H_
