#include "compiler/onnx/ops/window.h"

#include <algorithm>

#include "compiler/onnx/op_table.h"
#include "compiler/ops/bytes.h"
#include "compiler/ops/convolution.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/quantize.h"
#include "compiler/ops/shape.h"
#include "ir/analysis.h"

namespace limber::onnx {
namespace {

using ops::AxisRange;
using ops::Concatenated;
using ops::Window;

constexpr int kMaxSpatialAxes = 5;
enum AutoPad : uint8_t { kNotSet, kValid, kSameUpper, kSameLower };

absl::StatusOr<int> ReadAutoPad(const Node& n) {
  return n.Choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
}

absl::StatusOr<Window> ReadWindowOver(const Node& n, Tensor x, const Dims& kernel) {
  ASSIGN_OR_RETURN(Window window, ReadWindow(n, kernel));
  ASSIGN_OR_RETURN(const int auto_pad, ReadAutoPad(n));
  for (int a = 0; a < Count(window); ++a) {
    if (auto_pad == kValid) window[a].before = window[a].after = 0;
    if (auto_pad >= kSameUpper) PadToSame(window[a], x.dim(2 + a), auto_pad == kSameUpper);
  }
  return window;
}

absl::StatusOr<Dims> KernelShape(const Node& n) {
  ASSIGN_OR_RETURN(const Tensor x, n.InputOfRank(0, 3, 2 + kMaxSpatialAxes));
  ASSIGN_OR_RETURN(const auto kernel, n.Sizes("kernel_shape", x.rank() - 2, 0, 1));
  return Dims(kernel.begin(), kernel.end());
}

absl::StatusOr<Window> ReadPoolWindow(const Node& n) {
  ASSIGN_OR_RETURN(const Dims kernel, KernelShape(n));
  return ReadWindowOver(n, n[0], kernel);
}

bool RoundsUp(const Node& n) {
  return n.Int("ceil_mode", 0) != 0 && n.String("auto_pad", "NOTSET") == "NOTSET";
}

struct Convolution {
  Tensor x, weights;
  Window window;
  int64_t groups;
};

absl::StatusOr<Convolution> ReadConvolution(const Node& n, int weights_input) {
  ASSIGN_OR_RETURN(const Tensor x, n.InputOfRank(0, 3, 2 + kMaxSpatialAxes));
  ASSIGN_OR_RETURN(const Tensor weights, n.InputOfRank(weights_input, x.rank(), x.rank()));
  ASSIGN_OR_RETURN(Window window, ReadWindowOver(n, x, weights.dims(2, x.rank())));
  ASSIGN_OR_RETURN(const int64_t groups, n.Size("group", 1, 1));
  if (IsFloat(x.dtype()) && x.dtype() != weights.dtype())
    return Invalid("has weights of another type than its input");
  return Convolution{x, weights, std::move(window), groups};
}

Tensor WithBias(Tensor y, Tensor bias) {
  return bias ? y + AlongAxis(Conform(bias, {y.dim(1)}, "its bias"), 1, y.rank()) : y;
}

absl::Status Conv(Node& n) {
  ASSIGN_OR_RETURN(const Tensor y, ConvolveInputs(n));
  return n.Give(y);
}

absl::Status ConvInteger(Node& n) {
  ASSIGN_OR_RETURN(const Convolution conv, ReadConvolution(n, 1));
  return n.Give(ConvolveIntegers(conv.x, n[2], conv.weights, n[3], conv.window, conv.groups));
}

absl::Status QLinearConv(Node& n) {
  ASSIGN_OR_RETURN(const Convolution conv, ReadConvolution(n, 3));
  const Tensor sums =
      WithBias(ConvolveIntegers(conv.x, n[2], conv.weights, n[5], conv.window, conv.groups), n[8]);
  return n.Give(Quantize(Dequantize(sums, n[1] * AlongAxis(n[4], 1, sums.rank()), {}), n[6], n[7],
                         n[7].dtype()));
}

absl::Status ConvTranspose(Node& n) {
  ASSIGN_OR_RETURN(Convolution conv, ReadConvolution(n, 1));
  const int spatial = Count(conv.window);
  ASSIGN_OR_RETURN(const int auto_pad, ReadAutoPad(n));
  ASSIGN_OR_RETURN(const auto extra, n.Sizes("output_padding", spatial, 0, 0));
  const std::vector<int64_t> shape = n.Ints("output_shape");
  if (!shape.empty() && Count(shape) < spatial)
    return Invalid("needs ", spatial, " sizes in its output_shape");
  for (int a = 0; a < spatial; ++a) {
    ops::WindowAxis& axis = conv.window[a];
    const Dim& extent = conv.x.dim(2 + a);
    if (!shape.empty() || auto_pad >= kSameUpper) {
      const Dim wanted = shape.empty() ? extent * axis.stride
                                       : AsExtent(n.composer(), shape[shape.size() - spatial + a]);
      const Dim total = (extent - 1) * axis.stride + extra[a] + axis.span() - wanted;
      axis.before = auto_pad == kSameUpper ? FloorDiv(Max(total, 0), 2) : CeilDiv(Max(total, 0), 2);
      axis.after = total - axis.before;
    }
    axis.after = axis.after - extra[a];
  }
  return n.Give(WithBias(ConvolveTransposed(conv.x, conv.weights, conv.window, conv.groups), n[2]));
}

// Each element's offset in the tensor, with the spatial axes in row-major or column-major order.
Tensor FlatIndices(Tensor x, bool column_major) {
  Dims strides = DenseStrides(x.dims());
  for (int axis = 2; column_major && axis < x.rank(); ++axis)
    strides[axis] = Product(x.dims(2, axis));
  Tensor indices = Full(x.composer(), DType::kI64, x.dims(), 0);
  for (int axis = 0; axis < x.rank(); ++axis)
    indices = indices + IotaAlong(x.composer(), x.dims(), axis) * strides[axis];
  return indices;
}

absl::Status MaxPool(Node& n) {
  ASSIGN_OR_RETURN(const Window window, ReadPoolWindow(n));
  const Tensor x = n[0];
  const Tensor y = Pool(ScalarFn::kMax, x, window, RoundsUp(n));
  const bool is_column_major = n.Int("storage_order", 0) != 0;
  if (!n.Wants(1)) return n.Give({y, {}});
  const auto flat_windows = [&](Tensor source, const ops::Argument& fill) {
    const Tensor windows = Windows(source, window, fill, RoundsUp(n));
    return Reshape(windows,
                   Concatenated({y.dims(), {Product(windows.dims(x.rank(), windows.rank()))}}));
  };
  const Tensor values = flat_windows(x, 0);
  const Tensor indices = flat_windows(FlatIndices(x, is_column_major), -1);
  const Tensor is_chosen =
      (IsEqual(values, Unsqueeze(y, y.rank())) | IsNan(values)) & (indices >= 0);
  return n.Give({y, SelectAt(TakeAlongAxis(indices, ArgExtreme(ScalarFn::kMax, is_chosen, y.rank()),
                                           y.rank()),
                             y.rank(), 0)});
}

absl::Status AveragePool(Node& n) {
  ASSIGN_OR_RETURN(const Tensor y, AverageWindows(n, n[0]));
  return n.Give(y);
}

Tensor LpNorm(const Node& n, absl::FunctionRef<Tensor(Tensor)> sum) {
  const double p = n.opset() < 2 ? n.Float("p", 2) : static_cast<double>(n.Int("p", 2));
  if (!(p > 0)) n.composer().Fail(Invalid("has p = ", p, ", which is not positive"));
  return ops::Apply(ScalarFn::kPow, {sum(ops::Apply(ScalarFn::kPow, {Abs(n[0]), p})), 1 / p});
}

absl::Status LpPool(Node& n) {
  ASSIGN_OR_RETURN(const Window window, ReadPoolWindow(n));
  return n.Give(LpNorm(n, [&](Tensor x) { return Pool(ScalarFn::kAdd, x, window, RoundsUp(n)); }));
}

Axes SpatialAxes(Tensor x) { return AxisRange(2, x.rank()); }

absl::Status MaxUnpool(Node& n) {
  ops::Composer& c = n.composer();
  ASSIGN_OR_RETURN(const Dims kernel, KernelShape(n));
  ASSIGN_OR_RETURN(const Window window, ReadWindow(n, kernel));
  const Tensor x = n[0];
  Dims dims = x.dims();
  for (int a = 0; a < Count(window); ++a) {
    const ops::WindowAxis& axis = window[a];
    dims[2 + a] = (dims[2 + a] - 1) * axis.stride + kernel[a] - axis.before - axis.after;
  }
  if (n.HasInput(2)) dims = ReadDims(n[2]);
  if (Count(dims) != x.rank()) return Invalid("needs ", x.rank(), " sizes in its output shape");
  for (Dim& dim : dims) dim = AsExtent(c, dim);
  // The indices count through the output, whatever gave its shape.
  const Dim size = Product(dims);
  c.RequireElements(Cast(n[1], DType::kI64).value(), 0, size, [&](const Message& index) {
    return Message::Of("has the index ", index, ", but its output has ", size, " elements");
  });
  return n.Give(Reshape(Put(Full(c, x.dtype(), {size}, 0), n[1], x, 0), dims));
}

bool HasFewAdjacentTaps(const ops::WindowAxis& axis) {
  return axis.stride == 1 && axis.kernel.is_constant() && InRange(axis.kernel, 1, 17) == 1;
}

// Adds up blocks[batch, channels, kernel..., positions...] that lie a pixel apart. Each place in
// the kernel then gives a shifted image, so nothing need be scattered.
Tensor SumOfAdjacentBlocks(Tensor blocks, const Window& window) {
  for (const ops::WindowAxis& axis : window) {
    const auto shifted = [&](int64_t tap) {
      Dims before(blocks.rank() - 1);
      Dims after(blocks.rank() - 1);
      before[1 + window.size()] = tap * axis.dilation - axis.before;
      after[1 + window.size()] = axis.span() - 1 - tap * axis.dilation - axis.after;
      return Pad(SelectAt(blocks, 2, tap), before, after, 0);
    };
    Tensor sum = shifted(0);
    for (int64_t tap = 1; tap < axis.kernel.constant(); ++tap) sum = sum + shifted(tap);
    blocks = sum;
  }
  return blocks;
}

absl::Status Col2Im(Node& n) {
  ops::Composer& c = n.composer();
  ASSIGN_OR_RETURN(const Tensor columns, n.InputOfRank(0, 3, 3));
  Dims image = ReadDims(n[1]);
  Dims kernel = ReadDims(n[2]);
  if (image.size() != kernel.size() || image.size() > kMaxSpatialAxes)
    return Invalid("needs an image shape and a block shape of one length");
  for (Dims* dims : {&image, &kernel})
    std::ranges::transform(*dims, dims->begin(), [&](const Dim& dim) { return AsExtent(c, dim); });
  ASSIGN_OR_RETURN(const Window window, ReadWindow(n, kernel));
  // What falls on the padding goes to one spare element at the end.
  const Dim pixels = Product(image);
  const Tensor windows =
      Windows(Reshape(Iota(c, pixels), Concatenated({{1, 1}, image})), window, pixels);
  const Dims blocks = {Product(windows.dims(2, 2 + Count(image))), Product(kernel)};
  const Dims channels = {columns.dim(0), FloorDiv(columns.dim(1), blocks[1])};
  const Tensor values =
      Reshape(Conform(columns, {channels[0], channels[1] * blocks[1], blocks[0]}, "its input"),
              Concatenated({channels, {blocks[1], blocks[0]}}));
  if (std::ranges::all_of(window, HasFewAdjacentTaps)) {
    const Dims dims = Concatenated({channels, kernel, windows.dims(2, 2 + Count(image))});
    return n.Give(SumOfAdjacentBlocks(Reshape(values, dims), window));
  }
  const Tensor sums = Put(Full(c, columns.dtype(), Concatenated({channels, {pixels + 1}}), 0),
                          Transposed(Reshape(windows, blocks)), values, 2, ScalarFn::kAdd);
  return n.Give(Reshape(Narrow(sums, 2, 0, pixels), Concatenated({channels, image})));
}

constexpr OpRow kRows[] = {
    {"AveragePool", AveragePool, 1},
    {"Col2Im", Col2Im, 3},
    {"Conv", Conv, 2},
    {"ConvInteger", ConvInteger, 2},
    {"ConvTranspose", ConvTranspose, 2},
    {"GlobalAveragePool", [](Node& n) { return n.Give(Mean(n[0], SpatialAxes(n[0]))); }, 1},
    {"GlobalLpPool",
     [](Node& n) { return n.Give(LpNorm(n, [](Tensor x) { return Sum(x, SpatialAxes(x)); })); }, 1},
    {"GlobalMaxPool",
     [](Node& n) { return n.Give(Reduce(ScalarFn::kMax, n[0], SpatialAxes(n[0]))); }, 1},
    {"LpPool", LpPool, 1},
    {"MaxPool", MaxPool, 1},
    {"MaxUnpool", MaxUnpool, 2},
    {"QLinearConv", QLinearConv, 8},
};

}  // namespace

absl::StatusOr<Window> ReadWindow(const Node& n, const Dims& kernel) {
  const int count = Count(kernel);
  ASSIGN_OR_RETURN(const auto strides, n.Sizes("strides", count, 1, 1));
  ASSIGN_OR_RETURN(const auto dilations, n.Sizes("dilations", count, 1, 1));
  ASSIGN_OR_RETURN(const auto pads, n.Sizes("pads", 2 * count, 0, 0));
  ASSIGN_OR_RETURN(const auto stated, n.Sizes("kernel_shape", count, 1, 1));
  Window window;
  for (int a = 0; a < count; ++a) {
    n.composer().Require(Less(0, kernel[a]), Message::Of("has an empty kernel"));
    if (n.Has("kernel_shape"))
      RequireEqual(n.composer(), stated[a], kernel[a], "its kernel_shape and its weights");
    window.push_back({kernel[a], strides[a], dilations[a], pads[a], pads[count + a]});
  }
  return window;
}

// In 8 bits if the input and the weights come straight from DequantizeLinear, with one scale for
// the first, and at most one for each filter of the second.
absl::StatusOr<Tensor> ConvolveInputs(const Node& n) {
  ASSIGN_OR_RETURN(const Convolution conv, ReadConvolution(n, 1));
  const std::optional<ops::Quantized>& x = n.ItemAt(0).quantized;
  const std::optional<ops::Quantized>& w = n.ItemAt(1).quantized;
  const auto is_one = [](Tensor parameter) { return !parameter || parameter.rank() == 0; };
  const auto is_per_filter = [&](Tensor parameter) {
    return is_one(parameter) || parameter.size() == parameter.dim(0);
  };
  const bool is_in_bytes = x && w && conv.groups == 1 && IsByte(x->values) && IsByte(w->values) &&
                           ir::IsConstant(w->values.value()) && is_one(x->scale) &&
                           is_one(x->zero) && is_per_filter(w->scale) && is_per_filter(w->zero) &&
                           x->scale.dtype() == conv.x.dtype();
  if (!is_in_bytes) return WithBias(Convolve(conv.x, conv.weights, conv.window, conv.groups), n[2]);
  const Tensor sums = ConvolveIntegers(x->values, x->zero, w->values, w->zero, conv.window, 1);
  return WithBias(Dequantize(sums, x->scale * AlongAxis(w->scale, 1, sums.rank()), {}), n[2]);
}

absl::StatusOr<Tensor> AverageWindows(const Node& n, Tensor x) {
  ASSIGN_OR_RETURN(const Dims kernel, KernelShape(n));
  ASSIGN_OR_RETURN(const Window window, ReadWindowOver(n, x, kernel));
  return AveragePool(x, window, RoundsUp(n), n.Int("count_include_pad", 0) != 0);
}

OpFamily WindowOps() { return {"Convolution and pooling", kRows}; }

}  // namespace limber::onnx
