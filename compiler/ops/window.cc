#include "compiler/ops/window.h"

#include "compiler/ops/reduce.h"
#include "compiler/ops/shape.h"
#include "ir/layout_rules.h"

namespace limber::ops {

void PadToSame(WindowAxis& axis, const Dim& extent, bool odd_goes_after) {
  const Dim total = Max((CeilDiv(extent, axis.stride) - 1) * axis.stride + axis.span() - extent, 0);
  axis.before = odd_goes_after ? FloorDiv(total, 2) : CeilDiv(total, 2);
  axis.after = total - axis.before;
}

Dim CountPositions(Composer& c, const WindowAxis& axis, const Dim& extent, bool round_up) {
  const Dim room = extent + axis.before + axis.after - axis.span();
  Dim count = (round_up ? CeilDiv(room, axis.stride) : FloorDiv(room, axis.stride)) + 1;
  // A window must start within the input or the padding before it.
  if (round_up) count = count - LessEqual(extent + axis.before, (count - 1) * axis.stride);
  c.Require(LessEqual(0, count), Message::Of("has a window of size ", axis.span(),
                                             ", too large for an axis of size ", extent));
  return c.Abbreviate(count);
}

Tensor Windows(Tensor x, const Window& window, const Argument& fill, bool round_up) {
  const int spatial = Count(window);
  Dims before(x.rank());
  Dims after(x.rank());
  Dims dims = x.dims();
  for (int a = 0; a < spatial; ++a) {
    const WindowAxis& axis = window[a];
    dims[2 + a] = CountPositions(x.composer(), axis, x.dim(2 + a), round_up);
    dims.push_back(axis.kernel);
    before[2 + a] = axis.before;
    after[2 + a] = axis.after + (round_up ? axis.stride - 1 : 0);
  }
  return View(Pad(x, before, after, fill), dims, [&](Dims i) {
    for (int a = 0; a < spatial; ++a)
      i[2 + a] = i[2 + a] * window[a].stride + i[2 + spatial + a] * window[a].dilation;
    i.resize(2 + spatial);
    return i;
  });
}

Tensor Pool(ScalarFn fn, Tensor x, const Window& window, bool round_up) {
  const Tensor identity = Constant(x.composer(), IdentityOf(fn, x.dtype()));
  const auto fold = [&](Tensor windows) {
    const Axes taps = AxisRange(x.rank(), windows.rank());
    return DropAxes(Reduce(fn, windows, taps), taps);
  };
  const WindowAxis& along = window.back();
  if (window.size() < 2 || ir::HasChannelsLast(x.value()) || round_up ||
      (along.before == 0 && along.after == 0))
    return fold(Windows(x, window, identity, round_up));
  // Whole padded lines are folded first, so that no padded copy is made.
  Window across = window;
  across.back() = {.before = along.before, .after = along.after};
  Window within(window.size());
  within.back() = {along.kernel, along.stride, along.dilation};
  return fold(Windows(fold(Windows(x, across, identity)), within, identity));
}

Tensor AveragePool(Tensor x, const Window& window, bool round_up, bool counts_padding) {
  Composer& c = x.composer();
  const Tensor sums = Pool(ScalarFn::kAdd, x, window, round_up);
  Tensor counts = Full(c, x.dtype(), {}, 1);
  for (int a = 0; a < Count(window); ++a) {
    const WindowAxis& axis = window[a];
    if (!round_up && (counts_padding || (axis.before == 0 && axis.after == 0))) {
      counts = counts * axis.kernel;
      continue;
    }
    const Dims grid = {sums.dim(2 + a), axis.kernel};
    const Tensor position =
        IotaAlong(c, grid, 0) * axis.stride + IotaAlong(c, grid, 1) * axis.dilation - axis.before;
    const Tensor is_counted = counts_padding ? position < x.dim(2 + a) + axis.after
                                             : (position >= 0) & (position < x.dim(2 + a));
    counts = counts * AlongAxis(Sum(Cast(is_counted, x.dtype()), {1}), 2 + a, x.rank());
  }
  return sums / counts;
}

}  // namespace limber::ops
