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
  Composer& c = x.composer();
  x = Narrow(x, x.rank() - 2, 0, Min(x.dim(-2), length));
  const Dims dims = Concatenated({x.dims(0, x.rank() - 2), {bins, 2}});
  if (!IsFloat(x.dtype())) c.Fail(Message::Of("cannot transform ", NameOf(x.dtype())));
  if (c.failed()) return {c, c.Undefined({x.dtype(), dims})};
  const Tensor sums(
      c, c.CreateOne(ir::FourierOp::Make(x.value(), length, inverse), {x.dtype(), dims}));
  return inverse ? sums / length : sums;
}

Tensor Decompose(Composer& c, ir::FourierOp fourier) {
  const Tensor x(c, fourier.signal());
  const int last = x.rank() - 1;
  auto [cos, sin] = Twiddles(c, x.dtype(), x.dim(-2), fourier.bins(), fourier.length());
  const Tensor given = SelectAt(x, last, 0);
  const double sign = fourier.is_inverse() ? 1 : -1;
  Tensor real = MatMul(given, cos);
  Tensor imaginary = sign * MatMul(given, sin);
  if (x.dim(-1) != 1) {
    const Tensor second = SelectAt(x, last, Max(x.dim(-1) - 1, 0)) * Equal(x.dim(-1), 2);
    real = real - sign * MatMul(second, sin);
    imaginary = imaginary + MatMul(second, cos);
  }
  return Stack({real, imaginary}, last);
}

}  // namespace limber::ops
