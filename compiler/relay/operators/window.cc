// Convolutions and pooling.

#include "compiler/ops/convolution.h"
#include "compiler/ops/interpolate.h"
#include "compiler/ops/linear.h"
#include "compiler/ops/shape.h"
#include "compiler/relay/operators.h"
#include "compiler/relay/operators/layout.h"
#include "compiler/relay/operators/requantize.h"

namespace limber::relay {
namespace {

using ops::Concatenated;
using ops::Window;

// The operands of a convolution in the composites' layouts, and what becomes of its result.
struct ConvolutionCall {
  Tensor x, weights;
  Window window;
  int64_t groups;
  DType type;
  Layout data, result;
};

absl::StatusOr<ConvolutionCall> ReadConvolution(Op o, int spatial, bool is_transposed,
                                                int kernel_argument = 1) {
  ASSIGN_OR_RETURN(const Layout data, ReadImageLayout(o, spatial, "data_layout"));
  ASSIGN_OR_RETURN(const Layout result, ReadResultLayout(o, data));
  // Except in two dimensions, TVM takes the first axis of a transposed kernel as the input's
  // channels whatever its letter, which was once O.
  const bool is_input_first =
      is_transposed && (spatial == 2 || o.String("kernel_layout", "I")[0] != 'O');
  ASSIGN_OR_RETURN(
      const Layout kernel,
      ReadLayout(o, "kernel_layout", (is_input_first ? "IO" : "OI") + SpatialLetters(spatial)));
  ASSIGN_OR_RETURN(Tensor weights, o.OfRank(kernel_argument, spatial + 2, spatial + 2));
  const Tensor x = data.In(o[0]);
  weights = kernel.In(weights);
  const Dims taps = weights.dims(2, weights.rank());
  ASSIGN_OR_RETURN(Window window, ReadWindow(o, taps, is_transposed ? -kMaxExtent : 0));
  ASSIGN_OR_RETURN(const auto groups, ReadList(o, "groups", 1, 1));
  ASSIGN_OR_RETURN(const DType type, o.ElementType("out_dtype", x.dtype()));
  if (is_transposed) {
    ASSIGN_OR_RETURN(const auto extra, ReadList(o, "output_padding", spatial, 0));
    for (int a = 0; a < spatial; ++a) window[a].after = window[a].after - extra[a];
  } else if (groups[0] > 1 && x.dim(1) == groups[0] && weights.dim(0) == groups[0]) {
    // A depthwise kernel may be [channels, multiplier, ...].
    weights = Reshape(weights, Concatenated({{weights.dim(0) * weights.dim(1), 1}, taps}));
  }
  o.Confirm("kernel_size", taps);
  o.Confirm("channels", {is_transposed ? weights.dim(1) * groups[0] : weights.dim(0)});
  return ConvolutionCall{x, weights, window, groups[0], type, data, result};
}

template <int kSpatial, bool kTransposed>
Result Convolution(Op o) {
  ASSIGN_OR_RETURN(const ConvolutionCall call, ReadConvolution(o, kSpatial, kTransposed));
  const auto convolve = kTransposed ? ops::ConvolveTransposed : ops::Convolve;
  return Cast(
      call.result.Out(convolve(Widen(Cast(call.x, call.type)), Widen(Cast(call.weights, call.type)),
                               call.window, call.groups)),
      call.type);
}

// The zero points follow the operands. The scales after them only describe the result.
template <bool kTransposed>
Result QuantizedConvolution(Op o) {
  ASSIGN_OR_RETURN(const ConvolutionCall call, ReadConvolution(o, 2, kTransposed));
  RETURN_IF_ERROR(CheckQuantized(o, 2));
  const Tensor x_zero = SingleValue(o[2], "its input's zero point");
  if (kTransposed) {
    const Tensor weights = Centred(call.weights, PerChannel(o[3], call.weights, 1));
    return Cast(call.result.Out(
                    ConvolveTransposed(Centred(call.x, x_zero), weights, call.window, call.groups)),
                call.type);
  }
  const Tensor zeros = PerChannel(o[3], call.weights, 0);
  return Cast(
      call.result.Out(ConvolveIntegers(call.x, x_zero, call.weights,
                                       zeros.rank() == 0 ? zeros : Reshape(zeros, {zeros.size()}),
                                       call.window, call.groups)),
      call.type);
}

// Each tap reads between the pixels, at an offset that the second argument gives for its position.
Result DeformableConvolution(Op o) {
  RETURN_IF_ERROR(o.FloatsOfRank(1, 4, 4).status());
  ASSIGN_OR_RETURN(const ConvolutionCall call, ReadConvolution(o, 2, false, 2));
  if (call.groups != 1) return Unsupported("has groups, which are not supported");
  ASSIGN_OR_RETURN(const auto deformable_groups, ReadList(o, "deformable_groups", 1, 1));
  const Dim groups = deformable_groups[0];
  const Tensor x = call.x;
  const Dims taps = call.weights.dims(2, 4);
  const Dims places = {CountPositions(o.c, call.window[0], x.dim(2)),
                       CountPositions(o.c, call.window[1], x.dim(3))};
  const Tensor offsets = Reshape(
      Conform(call.data.In(o[1]), Concatenated({{x.dim(0), groups * Product(taps) * 2}, places}),
              "its offsets"),
      Concatenated({{x.dim(0) * groups}, taps, {2}, places}));
  const Dims grid = Concatenated({{x.dim(0) * groups}, taps, places});
  std::vector<ops::Taps> axes;
  for (int a = 0; a < 2; ++a) {
    const ops::WindowAxis& axis = call.window[a];
    const Tensor positions = SelectAt(offsets, 3, a) +
                             Cast(IotaAlong(o.c, grid, 3 + a) * axis.stride +
                                      IotaAlong(o.c, grid, 1 + a) * axis.dilation - axis.before,
                                  offsets.dtype());
    axes.push_back(TapsAround(positions, ops::Interpolation::kLinear));
    for (ops::Tap& tap : axes.back()) tap.weight = Where(positions < 0, 0, tap.weight);
  }
  const Dim channels = FloorDiv(x.dim(1), groups);
  o.c.Require(Equal(channels * groups, x.dim(1)),
              Message::Of("cannot split ", x.dim(1), " channels into ", groups, " groups"));
  const Tensor images = Reshape(x, {grid[0], channels, x.dim(2), x.dim(3)});
  const Tensor samples = Reshape(Sample(MoveAxis(images, 1, 3), IotaAlong(o.c, grid, 0), axes),
                                 Concatenated({{x.dim(0), groups}, taps, places, {channels}}));
  const Tensor patches = Reshape(Transpose(samples, {0, 4, 5, 1, 6, 2, 3}),
                                 Concatenated({{x.dim(0)}, places, {x.dim(1) * Product(taps)}}));
  const Tensor matrix =
      Reshape(call.weights, {call.weights.dim(0), call.weights.dim(1) * Product(taps)});
  return Cast(call.result.Out(MoveAxis(Dense(patches, matrix, {}), 3, 1)), call.type);
}

// Grey-scale dilation: the largest sum of a pixel and its tap. TVM pads it with zeros.
Result Dilation(Op o) {
  ASSIGN_OR_RETURN(const Layout data, ReadImageLayout(o, 2, "data_layout"));
  ASSIGN_OR_RETURN(const Layout kernel, ReadLayout(o, "kernel_layout", "IHW"));
  ASSIGN_OR_RETURN(const Tensor given, o.OfRank(1, 3, 3));
  ASSIGN_OR_RETURN(const DType type, o.ElementType("out_dtype", o[0].dtype()));
  const Tensor weights = Widen(Cast(kernel.In(given), type));
  ASSIGN_OR_RETURN(const Window window, ReadWindow(o, weights.dims(1, 3), 0, "dilations"));
  const Tensor sums =
      Windows(Widen(Cast(data.In(o[0]), type)), window, 0) + Unsqueeze(Unsqueeze(weights, 1), 1);
  return Cast(data.Out(DropAxes(Reduce(ScalarFn::kMax, sums, {4, 5}), {4, 5})), type);
}

// Unlike ONNX, TVM keeps a last window that starts beyond the input. It may hold no element.
Window RoundedUp(Window window) {
  for (ops::WindowAxis& axis : window) axis.after = axis.after + axis.stride - 1;
  return window;
}

// What the maximum of such a window is. A float's bits count up to those of its infinity.
Tensor LowestFinite(ops::Composer& c, DType type) {
  const Scalar lowest = Scalar::Lowest(type);
  return Constant(c, IsFloat(type) ? Scalar::FromBits(type, lowest.bits() - 1) : lowest);
}

Tensor AverageRoundingUp(Tensor x, const Window& window, bool counts_padding) {
  Dims before(x.rank());
  Dims after(x.rank());
  Window unpadded = window;
  for (int a = 0; a < Count(window); ++a) {
    before[2 + a] = std::exchange(unpadded[a].before, 0);
    after[2 + a] = std::exchange(unpadded[a].after, 0);
  }
  const Tensor ones = Full(x.composer(), x.dtype(), Concatenated({{1, 1}, x.dims(2, x.rank())}), 1);
  const Tensor counts =
      Pool(ScalarFn::kAdd, Pad(ones, before, after, counts_padding), RoundedUp(unpadded), false);
  return Pool(ScalarFn::kAdd, x, RoundedUp(window), false) / Maximum(counts, 1);
}

absl::StatusOr<Tensor> PoolImages(Op o, Tensor given, int spatial, bool takes_max) {
  ASSIGN_OR_RETURN(const Layout layout, ReadImageLayout(o, spatial));
  ASSIGN_OR_RETURN(const Layout result, ReadResultLayout(o, layout));
  ASSIGN_OR_RETURN(const auto size, ReadList(o, "pool_size", spatial, 1));
  ASSIGN_OR_RETURN(const Window window, ReadWindow(o, Dims(size.begin(), size.end())));
  const Tensor x = layout.In(given);
  const bool rounds_up = o.Flag("ceil_mode");
  if (takes_max && !rounds_up) return result.Out(Pool(ScalarFn::kMax, x, window, false));
  if (takes_max) {
    return result.Out(Maximum(Pool(ScalarFn::kMax, x, RoundedUp(window), false),
                              Cast(LowestFinite(o.c, o.given_types[0]), x.dtype())));
  }
  const bool counts_padding = o.Flag("count_include_pad");
  return result.Out(rounds_up ? AverageRoundingUp(x, window, counts_padding)
                              : AveragePool(x, window, false, counts_padding));
}

template <int kSpatial, bool kTakesMax>
Result Pooling(Op o) {
  return PoolImages(o, o[0], kSpatial, kTakesMax);
}

Result QuantizedAveragePooling(Op o) {
  RETURN_IF_ERROR(CheckQuantized(o, 1));
  const Tensor x = Requantize(o[0], ReadSingleScale(o, 1), ReadSingleScale(o, 3));
  ASSIGN_OR_RETURN(const Tensor averages, PoolImages(o, x, 2, false));
  return Saturate(averages, o[0].dtype());
}

// Each output takes the inputs from floor(i * n / size) up to ceil((i + 1) * n / size).
template <int kSpatial, bool kTakesMax, bool kIsGlobal = false>
Result Adaptive(Op o) {
  ASSIGN_OR_RETURN(const Layout layout, ReadImageLayout(o, kSpatial));
  ASSIGN_OR_RETURN(const Layout result, ReadResultLayout(o, layout));
  std::vector<int64_t> sizes(kSpatial, 1);
  if (!kIsGlobal) {
    if (o.Ints("output_size").empty()) return result.Out(layout.In(o[0]));
    ASSIGN_OR_RETURN(sizes, ReadList(o, "output_size", kSpatial, 1));
  }
  Tensor x = layout.In(o[0]);
  for (int axis = 2; axis < x.rank(); ++axis) {
    const Dim extent = x.dim(axis);
    const Dims grid = {sizes[axis - 2], extent};
    const Tensor output = IotaAlong(o.c, grid, 0);
    const Tensor input = IotaAlong(o.c, grid, 1);
    const Tensor is_taken = Reshape(
        ((input + 1) * grid[0] > output * extent) & (input * grid[0] < (output + 1) * extent),
        Concatenated({Dims(axis, 1), grid, Dims(x.rank() - axis - 1, 1)}));
    const ScalarFn fn = kTakesMax ? ScalarFn::kMax : ScalarFn::kAdd;
    x = Reduce(fn, Where(is_taken, Unsqueeze(x, axis), Constant(o.c, IdentityOf(fn, x.dtype()))),
               {axis + 1});
    x = DropAxes(kTakesMax ? x : x / Sum(Cast(is_taken, x.dtype()), {axis + 1}), {axis + 1});
  }
  return result.Out(x);
}

constexpr OperatorRow kRows[] = {
    {"image.dilation2d", Dilation, 2},
    {"nn.adaptive_avg_pool1d", Adaptive<1, false>, 1},
    {"nn.adaptive_avg_pool2d", Adaptive<2, false>, 1},
    {"nn.adaptive_avg_pool3d", Adaptive<3, false>, 1},
    {"nn.adaptive_max_pool1d", Adaptive<1, true>, 1},
    {"nn.adaptive_max_pool2d", Adaptive<2, true>, 1},
    {"nn.adaptive_max_pool3d", Adaptive<3, true>, 1},
    {"nn.avg_pool1d", Pooling<1, false>, 1},
    {"nn.avg_pool2d", Pooling<2, false>, 1},
    {"nn.avg_pool3d", Pooling<3, false>, 1},
    {"nn.conv1d", Convolution<1, false>, 2},
    {"nn.conv1d_transpose", Convolution<1, true>, 2},
    {"nn.conv2d", Convolution<2, false>, 2},
    {"nn.conv2d_transpose", Convolution<2, true>, 2},
    {"nn.conv3d", Convolution<3, false>, 2},
    {"nn.conv3d_transpose", Convolution<3, true>, 2},
    {"nn.deformable_conv2d", DeformableConvolution, 3},
    {"nn.global_avg_pool2d", Adaptive<2, false, true>, 1},
    {"nn.global_max_pool2d", Adaptive<2, true, true>, 1},
    {"nn.max_pool1d", Pooling<1, true>, 1},
    {"nn.max_pool2d", Pooling<2, true>, 1},
    {"nn.max_pool3d", Pooling<3, true>, 1},
    {"qnn.avg_pool2d", QuantizedAveragePooling, 5},
    {"qnn.conv2d", QuantizedConvolution<false>, 6},
    {"qnn.conv2d_transpose", QuantizedConvolution<true>, 6},
};

}  // namespace

absl::Span<const OperatorRow> WindowOperators() { return kRows; }

}  // namespace limber::relay
