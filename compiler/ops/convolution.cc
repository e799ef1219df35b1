// A dense convolution is a sum of matmuls on packed weights. With the channels last, the part of a
// window that lies along the last spatial axis is one contiguous run, so the matmuls read the input
// in place, and fusion makes them and the activation one kernel. The op itself has its channels
// last, under a transposing view that the next convolution cancels.

#include "compiler/ops/convolution.h"

#include "compiler/ops/bytes.h"
#include "compiler/ops/linear.h"
#include "compiler/ops/reduce.h"
#include "compiler/ops/shape.h"
#include "ir/analysis.h"
#include "ir/layout_rules.h"

namespace limber::ops {
namespace {

// Shorter runs of bytes are not worth a product each.
constexpr int64_t kLeastByteDepth = 32;
// Beside deeper products, a transpose of the result hardly counts.
constexpr int64_t kMaxCopiedDepth = 32;
constexpr int64_t kMaxExactTerms = (1 << 24) / 255 / 255;
// A depthwise filter's vectors can run along lines that are this long.
constexpr int64_t kMinVectorPositions = 16;

void CheckShapes(Tensor x, Tensor weights, const Window& window, int64_t groups) {
  Composer& c = x.composer();
  c.Require(Equal(x.dim(1), weights.dim(1) * groups),
            Message::Of("has weights for ", weights.dim(1) * groups,
                        " channels, but its input has ", x.dim(1)));
  c.Require(Equal(FloorMod(weights.dim(0), groups), 0),
            Message::Of("cannot divide ", weights.dim(0), " filters into ", groups, " groups"));
  for (int a = 0; a < Count(window); ++a) {
    const WindowAxis& axis = window[a];
    c.Require(Equal(axis.kernel, weights.dim(2 + a)),
              Message::Of("has a kernel of size ", axis.kernel, ", but weights of size ",
                          weights.dim(2 + a)));
    AsExtent(c, x.dim(2 + a) + axis.before + axis.after);
  }
}

// [kernel... * channels, filters]
Tensor WeightMatrix(Tensor weights) {
  const int last = weights.rank() - 1;
  return Reshape(MoveAxis(MoveAxis(weights, 1, last), 0, last),
                 {Product(weights.dims(1, last + 1)), weights.dim(0)});
}

Dims BatchAndPositions(Tensor x, const Window& window) {
  Dims dims = {x.dim(0)};
  for (int a = 0; a < Count(window); ++a)
    dims.push_back(CountPositions(x.composer(), window[a], x.dim(2 + a)));
  return dims;
}

Tensor PaddedWithChannelsLast(Tensor x, const Window& window, const Argument& fill = 0) {
  Dims before(x.rank());
  Dims after(x.rank());
  for (int a = 0; a < Count(window); ++a) {
    before[1 + a] = window[a].before;
    after[1 + a] = window[a].after;
  }
  return Pad(MoveAxis(x, 1, x.rank() - 1), before, after, fill);
}

// Gives [batch, positions..., filters]. `matrix` is a WeightMatrix.
Tensor ConvolveDense(Tensor x, const Argument& fill, Tensor matrix, const Window& window,
                     int64_t least_depth, Tensor (*multiply)(Tensor, Tensor)) {
  const int last = x.rank() - 1;
  // Each tap is a run of `depth` elements.
  Dims taps;
  for (const WindowAxis& axis : window) taps.push_back(axis.kernel);
  Dim depth = x.dim(1);
  if (window.back().dilation == 1) depth = depth * std::exchange(taps.back(), 1);
  const Dims positions = BatchAndPositions(x, window);
  const Tensor padded = PaddedWithChannelsLast(x, window, fill);
  const Tensor lines =
      Reshape(padded, Concatenated({padded.dims(0, last - 1), {padded.dim(-2) * padded.dim(-1)}}));
  const Tensor runs = View(lines, Concatenated({positions, taps, {depth}}), [&](Dims i) {
    for (int a = 0; a < Count(window); ++a)
      i[1 + a] = i[1 + a] * window[a].stride + i[last + a] * window[a].dilation;
    i[last - 1] = i[last - 1] * x.dim(1) + i.back();
    i.resize(last);
    return i;
  });

  const std::optional<std::vector<int64_t>> tap_shape = AsConstants(taps);
  const int64_t count = tap_shape ? CheckedProduct(*tap_shape).value_or(0) : 0;
  if (count < 1 || count > kMaxMatMuls || (count > 1 && Less(depth, least_depth) == 1))
    return multiply(Reshape(runs, Concatenated({positions, {matrix.dim(0)}})), matrix);
  Tensor sum;
  std::vector<int64_t> tap(window.size());
  for (int64_t t = 0; t < count; ++t, NextIndex(*tap_shape, absl::MakeSpan(tap))) {
    Tensor rows = runs;
    for (const int64_t index : tap) rows = SelectAt(rows, last, index);
    const Tensor product = multiply(rows, Narrow(matrix, 0, t * depth, depth));
    sum = sum ? sum + product : product;
  }
  return sum;
}

// Gives [batch, positions..., filters], for uint8 inputs and constant int8 weights.
Tensor ConvolveBytes(const Biased& x, const Biased& weights, const Window& window) {
  const int last = x.values.rank() - 1;
  const Tensor matrix = WeightMatrix(weights.values);
  Tensor window_sums;
  if (weights.zero) {
    const Tensor pixel_sums = Sum(Centred({MoveAxis(x.values, 1, last), x.zero}), {last});
    window_sums =
        MoveAxis(Pool(ScalarFn::kAdd, MoveAxis(pixel_sums, last, 1), window, false), 1, last);
  }
  const Argument fill = x.zero ? Argument(x.zero) : 0;
  Tensor sums = ConvolveDense(x.values, fill, matrix, window, kLeastByteDepth, MultiplyBytes);
  if (x.zero) sums = sums - x.zero * ColumnSums(matrix);
  return weights.zero ? sums - weights.zero * window_sums : sums;
}

// For differences of bytes. float32 multiplies faster, and is exact while the sums stay below 2^24,
// so the channels are taken a few at a time. Null if that would take too many convolutions.
Tensor ConvolveInFloats(Tensor x, Tensor weights, const Window& window, int64_t groups) {
  const int rank = x.rank();
  const Dim taps = Product(weights.dims(2, rank));
  if (!taps.is_constant() || !weights.dim(1).is_constant() || taps.constant() < 1 ||
      taps.constant() > kMaxExactTerms)
    return {};
  const int64_t channels = weights.dim(1).constant();
  const int64_t parts = CeilDivide(channels, kMaxExactTerms / taps.constant());
  if (parts > kMaxMatMuls) return {};
  Tensor sums;
  for (int64_t part = 0; part < parts; ++part) {
    const int64_t first = channels * part / parts;
    const int64_t count = channels * (part + 1) / parts - first;
    const Tensor inputs =
        View(x, Concatenated({{x.dim(0), groups * count}, x.dims(2, rank)}), [&](Dims i) {
          i[1] =
              parts == 1 ? i[1] : FloorDiv(i[1], count) * channels + first + FloorMod(i[1], count);
          return i;
        });
    const Tensor filters = Cast(Narrow(weights, 1, first, count), DType::kF32);
    const Tensor exact =
        Cast(Convolve(Cast(inputs, DType::kF32), filters, window, groups), DType::kI32);
    sums = sums ? sums + exact : exact;
  }
  return sums;
}

// The int32 product of two float32 operands that hold differences of bytes, at any depth: one batch
// of matmuls, each as shallow as exactness needs.
Tensor MultiplyInFloats(Tensor rows, Tensor matrix) {
  const int last = rows.rank() - 1;
  const Dim parts = CeilDiv(matrix.dim(0), kMaxExactTerms);
  const Dim depth = parts.is_constant() ? CeilDiv(matrix.dim(0), Max(parts, 1)) : kMaxExactTerms;
  const Dim padding = parts * depth - matrix.dim(0);
  const Dim count = Product(rows.dims(0, last));
  const Tensor padded = Pad(Reshape(rows, {count, matrix.dim(0)}), {0, 0}, {0, padding}, 0);
  const Tensor products =
      MatMul(MoveAxis(Reshape(padded, {count, parts, depth}), 1, 0),
             Reshape(Pad(matrix, {0, 0}, {padding, 0}, 0), {parts, depth, matrix.dim(1)}));
  return Reshape(Sum(Cast(products, DType::kI32), {0}),
                 Concatenated({rows.dims(0, last), {matrix.dim(1)}}));
}

// A plain sum of products, for groups of a few channels and for types without matmul tiles.
Tensor ConvolveDirectly(Tensor x, Tensor weights, const Window& window, int64_t groups) {
  const int rank = x.rank();
  const Dim filters_in_group = FloorDiv(weights.dim(0), groups);
  const Tensor windows = Windows(x, window, 0);
  // [batch, filters, positions..., channels of the group, kernel...]
  const Dims dims =
      Concatenated({{x.dim(0), weights.dim(0)}, windows.dims(2, rank), weights.dims(1, rank)});
  const Tensor inputs = View(windows, dims, [&](Dims i) {
    i[1] = (groups == 1 ? 0 : FloorDiv(i[1], filters_in_group)) * weights.dim(1) + i[rank];
    i.erase(i.begin() + rank);
    return i;
  });
  const Tensor factors = View(weights, dims, [&](const Dims& i) {
    return Concatenated({{i[1]}, Dims(i.begin() + rank, i.end())});
  });
  const Axes summed = AxisRange(rank, Count(dims));
  return DropAxes(Sum(inputs * factors, summed), summed);
}

// A product for each line of the result, whose rows are the filters.
Tensor ConvolveWithChannelsFirst(Tensor x, Tensor weights, const Window& window) {
  const int last = x.rank() - 1;
  // [batch, lines..., channels, kernel..., positions in a line]
  const Tensor windows =
      MoveAxis(MoveAxis(Windows(x, window, 0), 1, last), last - 1, last + Count(window));
  const Dim depth = Product(weights.dims(1, last + 1));
  const Tensor columns =
      Reshape(windows, Concatenated({windows.dims(0, last - 1), {depth, windows.dim(-1)}}));
  return MoveAxis(MatMul(Reshape(weights, {weights.dim(0), depth}), columns), last - 1, 1);
}

// Each filter reads one channel. Gives [batch, positions..., filters].
Tensor ConvolveDepthwise(Tensor x, Tensor weights, const Window& window, int64_t filters_in_group) {
  const int last = x.rank() - 1;
  // [batch, positions..., filters, kernel...]
  const Dims taps = weights.dims(2, last + 1);
  const Dims dims = Concatenated({BatchAndPositions(x, window), {weights.dim(0)}, taps});
  const Tensor inputs = View(PaddedWithChannelsLast(x, window), dims, [&](Dims i) {
    for (int a = 0; a < Count(window); ++a)
      i[1 + a] = i[1 + a] * window[a].stride + i[last + 1 + a] * window[a].dilation;
    i[last] = FloorDiv(i[last], filters_in_group);
    i.resize(last + 1);
    return i;
  });
  // Flattened, the weights are stored in this order.
  const Tensor flat = Reshape(WeightMatrix(weights), {weights.size()});
  const Tensor factors = View(flat, dims, [&](const Dims& i) -> Dims {
    Dim tap;
    for (int a = 0; a < Count(taps); ++a) tap = tap * taps[a] + i[last + 1 + a];
    return {tap * weights.dim(0) + i[last]};
  });
  const Axes summed = AxisRange(last + 1, Count(dims));
  return DropAxes(Sum(inputs * factors, summed), summed);
}

// Puts `step - 1` zeros after each element along an axis.
Tensor Dilate(Tensor x, int axis, int64_t step) {
  if (step == 1) return x;
  Dims after(x.rank() + 1);
  after[axis + 1] = step - 1;
  Dims dims = x.dims();
  dims[axis] = dims[axis] * step;
  return Reshape(Pad(Unsqueeze(x, axis + 1), Dims(x.rank() + 1), after, 0), dims);
}

}  // namespace

Tensor Convolve(Tensor x, Tensor weights, const Window& window, int64_t groups) {
  CheckShapes(x, weights, window, groups);
  Composer& c = x.composer();
  if (x.dtype() != weights.dtype() || !Accepts(ScalarFn::kMul, x.dtype()))
    c.Fail(Message::Of("cannot convolve ", NameOf(x.dtype()), " with ", NameOf(weights.dtype())));
  std::vector<ir::ConvolutionOp::Axis> axes;
  Dims dims = {x.dim(0)};
  for (int a = 0; a < Count(window); ++a) {
    const WindowAxis& axis = window[a];
    axes.push_back({axis.stride, axis.dilation, axis.before, axis.after});
    dims.push_back(CountPositions(c, axis, x.dim(2 + a)));
  }
  dims.push_back(weights.dim(0));
  const int last = x.rank() - 1;
  const Tensor image = MoveAxis(Narrow(x, 1, 0, weights.dim(1) * groups), 1, last);
  const ir::Type type = {x.dtype(), dims};
  return MoveAxis({c, c.failed() ? c.Undefined(type)
                                 : c.CreateOne(ir::ConvolutionOp::Make(
                                                   image.value(), weights.value(), groups, axes),
                                               type)},
                  last, 1);
}

Tensor Decompose(Composer& c, ir::ConvolutionOp convolution, int64_t least_depth,
                 bool is_read_channels_first) {
  const Tensor weights(c, convolution.weights());
  const int last = weights.rank() - 1;
  const Tensor x = MoveAxis({c, convolution.image()}, last, 1);
  const int64_t groups = convolution.groups();
  Window window;
  for (const auto& [stride, dilation, before, after] : convolution.axes())
    window.push_back({weights.dim(2 + Count(window)), stride, dilation, before, after});

  // An image that has its channels first is not worth two transposes.
  const bool runs_along_lines = window.back().stride <= 2 &&
                                Less(x.dim(last), kMinVectorPositions) != 1 &&
                                !ir::HasChannelsLast(x.value());
  const Dim filters = FloorDiv(weights.dim(0), groups);
  if (filters.is_constant() && filters.constant() > 0 && weights.dim(1) == 1 &&
      groups >= kMinVectorChannels && !runs_along_lines)
    return ConvolveDepthwise(x, weights, window, filters.constant());
  const bool has_wide_groups =
      groups == 1 || (groups <= kMaxMatMuls && Less(weights.dim(1), least_depth) == 0);
  if (x.dtype() != DType::kF32 || !has_wide_groups)
    return MoveAxis(ConvolveDirectly(x, weights, window, groups), 1, last);
  // Copying the windows out then costs less than transposing the result.
  if (is_read_channels_first && groups == 1 &&
      LessEqual(Product(weights.dims(1, last + 1)), Min(weights.dim(0), kMaxCopiedDepth)) == 1 &&
      Less(x.dim(last), kMinVectorPositions) != 1)
    return MoveAxis(ConvolveWithChannelsFirst(x, weights, window), 1, last);
  Tensors parts;
  for (int64_t g = 0; g < groups; ++g) {
    parts.push_back(ConvolveDense(Narrow(x, 1, g * weights.dim(1), weights.dim(1)), 0,
                                  WeightMatrix(Narrow(weights, 0, g * filters, filters)), window,
                                  least_depth, MatMul));
  }
  return Concat(parts, last);
}

Tensor ConvolveIntegers(Tensor x, Tensor x_zero, Tensor weights, Tensor weight_zero,
                        const Window& window, int64_t groups) {
  CheckShapes(x, weights, window, groups);
  const auto one_or_vector = [](Tensor zero) {
    return zero ? Reshape(zero, zero.size() == 1 ? Dims() : Dims{zero.size()}) : zero;
  };
  if (groups == 1 && IsByte(x) && IsByte(weights) && ir::IsConstant(weights.value()) &&
      (!x_zero || x_zero.size() == 1) && !x.composer().failed()) {
    const Biased inputs = {Narrow(x, 1, 0, weights.dim(1)), one_or_vector(x_zero)};
    return MoveAxis(
        ConvolveBytes(Recode(inputs, DType::kU8),
                      Recode({weights, one_or_vector(weight_zero)}, DType::kI8), window),
        x.rank() - 1, 1);
  }
  const auto centred = [&](Tensor values, Tensor zero) {
    return Centred({values, zero ? AlongAxis(zero, 0, values.rank()) : zero});
  };
  const bool are_bytes = IsByte(x) && IsByte(weights) && !x.composer().failed();
  x = centred(x, x_zero);
  weights = centred(weights, weight_zero);
  const Tensor sums = are_bytes ? ConvolveInFloats(x, weights, window, groups) : Tensor();
  if (sums) return sums;
  if (are_bytes && groups == 1) {
    const Tensor inputs = Cast(Narrow(x, 1, 0, weights.dim(1)), DType::kF32);
    const Tensor matrix = WeightMatrix(Cast(weights, DType::kF32));
    return MoveAxis(ConvolveDense(inputs, 0, matrix, window, kLeastByteDepth, MultiplyInFloats),
                    x.rank() - 1, 1);
  }
  return Convolve(Cast(x, DType::kI32), Cast(weights, DType::kI32), window, groups);
}

// Output position stride * q + r takes only the taps r, r + stride, ..., so each phase r is a
// filter of an ordinary convolution, and no zeros are multiplied.
Tensor ConvolveTransposed(Tensor x, Tensor weights, const Window& window, int64_t groups) {
  Composer& c = x.composer();
  const int spatial = Count(window);
  c.Require(And(Equal(x.dim(1), weights.dim(0)), Equal(FloorMod(x.dim(1), groups), 0)),
            Message::Of("has weights for ", weights.dim(0), " channels in ", groups,
                        " groups, but its input has ", x.dim(1)));
  const Dim channels = FloorDiv(weights.dim(0), groups);
  const Dim filters = weights.dim(1);
  Window plain(spatial);
  Dims phases;
  Dims taps;
  for (int a = 0; a < spatial; ++a) {
    phases.emplace_back(window[a].stride);
    taps.push_back(CeilDiv(window[a].span(), window[a].stride));
    plain[a] = {.kernel = taps[a], .before = taps[a] - 1, .after = taps[a] - 1};
    weights = Dilate(weights, 2 + a, window[a].dilation);
    Dims after(weights.rank());
    after[2 + a] = taps[a] * phases[a] - weights.dim(2 + a);
    weights = Pad(weights, Dims(weights.rank()), after, 0);
  }
  const Dim num_phases = Product(phases);
  const Dims phase_strides = DenseStrides(phases);
  const Tensor split = View(
      weights, Concatenated({{groups}, phases, {filters, channels}, taps}), [&](const Dims& i) {
        Dims source = {i[0] * channels + i[2 + spatial], i[1 + spatial]};
        for (int a = 0; a < spatial; ++a)
          source.push_back(i[1 + a] + (taps[a] - 1 - i[3 + spatial + a]) * phases[a]);
        return source;
      });
  const Tensor phased =
      Convolve(x, Reshape(split, Concatenated({{groups * num_phases * filters, channels}, taps})),
               plain, groups);

  // Interleaves the phases, with the channels last. In one dimension that moves nothing.
  Dims interleaved = {x.dim(0)};
  Dims merged = {x.dim(0)};
  Dims before = {0};
  Dims after = {0};
  for (int a = 0; a < spatial; ++a) {
    interleaved.insert(interleaved.end(), {phased.dim(2 + a), phases[a]});
    merged.push_back(phased.dim(2 + a) * phases[a]);
    before.push_back(-window[a].before);
    after.push_back(window[a].span() - taps[a] * phases[a] - window[a].after);
  }
  const Tensor ordered =
      View(MoveAxis(phased, 1, spatial + 1), Concatenated({interleaved, {groups, filters}}),
           [&](const Dims& i) {
             Dims source = {i[0]};
             Dim phase;
             for (int a = 0; a < spatial; ++a) {
               source.push_back(i[1 + 2 * a]);
               phase = phase + i[2 + 2 * a] * phase_strides[a];
             }
             source.push_back((i[1 + 2 * spatial] * num_phases + phase) * filters + i.back());
             return source;
           });
  const Tensor whole = Reshape(ordered, Concatenated({merged, {groups * filters}}));
  return MoveAxis(Pad(whole, Concatenated({before, {0}}), Concatenated({after, {0}}), 0),
                  spatial + 1, 1);
}

}  // namespace limber::ops
