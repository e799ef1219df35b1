#include "compiler/ops/fourier.h"

#include <numbers>

#include "compiler/ops/linear.h"
#include "compiler/ops/shape.h"

namespace limber::ops {
namespace {

// cos and sin of 2 pi j k / length, as [rows, columns] matrices looked up from one period.
std::pair<Tensor, Tensor> Twiddles(Composer& c, DType type, const Dim& rows, const Dim& columns,
                                   const Dim& length) {
  const Tensor angles = Cast(Iota(c, length), DType::kF64) * (2 * std::numbers::pi) / length;
  const auto matrix = [&](ScalarFn fn) {
    return View(Cast(Apply(fn, {angles}), type), {rows, columns},
                [&](const Dims& i) -> Dims { return {FloorMod(i[0] * i[1], length)}; });
  };
  return {matrix(ScalarFn::kCos), matrix(ScalarFn::kSin)};
}

}  // namespace

Tensor FourierTransform(Tensor x, const Dim& length, const Dim& bins, bool inverse) {
  const int last = x.rank() - 1;
  x = Narrow(x, last - 1, 0, Min(x.dim(-2), length));
  auto [cos, sin] = Twiddles(x.composer(), x.dtype(), x.dim(-2), bins, length);
  const Tensor given = SelectAt(x, last, 0);
  const double sign = inverse ? 1 : -1;
  Tensor real = MatMul(given, cos);
  Tensor imaginary = sign * MatMul(given, sin);
  if (x.dim(-1) != 1) {
    const Tensor second = SelectAt(x, last, Max(x.dim(-1) - 1, 0)) * Equal(x.dim(-1), 2);
    real = real - sign * MatMul(second, sin);
    imaginary = imaginary + MatMul(second, cos);
  }
  const Tensor result = Stack({real, imaginary}, last);
  return inverse ? result / length : result;
}

}  // namespace limber::ops
