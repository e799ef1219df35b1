// Operators over sequences and signals.

#include <cmath>

#include "compiler/ops/fourier.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/shape.h"
#include "compiler/relay/operators.h"
#include "compiler/relay/operators/layout.h"

namespace limber::relay {
namespace {

using ops::Concatenated;

// The length of each sequence of the batch, laid along `batch_axis` of the first argument.
Tensor Lengths(Op o, int batch_axis) {
  return AlongAxis(Cast(Conform(o[1], {o[0].dim(batch_axis)}, "its lengths"), DType::kI64),
                   batch_axis, o[0].rank());
}

Result ReverseSequence(Op o) {
  const Tensor x = o[0];
  ASSIGN_OR_RETURN(const int axis, o.Axis(1, x.rank(), "seq_axis"));
  ASSIGN_OR_RETURN(const int batch_axis, o.Axis(0, x.rank(), "batch_axis"));
  const Tensor lengths = Minimum(Lengths(o, batch_axis), x.dim(axis));
  const Tensor steps = IotaAlong(o.c, x.dims(), axis);
  return TakeAlongAxis(x, Where(steps < lengths, lengths - 1 - steps, steps), axis);
}

Result SequenceMask(Op o) {
  ASSIGN_OR_RETURN(const Tensor x, o.OfRank(0, 2));
  ASSIGN_OR_RETURN(const int axis, o.Axis(0, 2));
  return Where(IotaAlong(o.c, x.dims(), axis) < Lengths(o, 1 - axis), x, o.Float("mask_value", 0));
}

// The buffer, which is the second argument, after the first has pushed its oldest elements out.
Result FifoBuffer(Op o) {
  ASSIGN_OR_RETURN(const int axis, o.Axis(0, o[1].rank()));
  ASSIGN_OR_RETURN(const Tensor x, o.OfRank(0, o[1].rank(), o[1].rank()));
  return Narrow(ops::Concat({o[1], x}, axis), axis, x.dim(axis), o[1].dim(axis));
}

// The values, where each is first seen, which each element is, their number, and maybe how often
// each is seen. Those with an entry for each value are as long as the input, whatever the number.
Result DistinctValues(Op o) {
  ASSIGN_OR_RETURN(const Tensor x, o.OfRank(0, 1, 1));
  const ops::UniqueResult unique = Unique(x, o.Flag("sorted", true));
  const Dim& count = unique.values.dim(0);
  const auto lengthened = [&](Tensor entries, const ops::Argument& fill) {
    return Conform(Pad(entries, {0}, {x.dim(0) - count}, fill), x.dims(), "its results");
  };
  Tensors results = {
      lengthened(unique.values, 0), lengthened(Cast(unique.first_indices, DType::kI32), x.dim(0)),
      Cast(unique.inverse_indices, DType::kI32), Cast(FromDims(o.c, {count}), DType::kI32)};
  if (o.Flag("return_counts")) results.push_back(lengthened(Cast(unique.counts, DType::kI32), 0));
  return TupleOf(results);
}

// From `axis` on, the axes become the windows' positions and then their elements.
Result SlidingWindow(Op o) {
  const Tensor x = o[0];
  ASSIGN_OR_RETURN(const int axis, o.Axis(0, x.rank()));
  ASSIGN_OR_RETURN(const auto sizes, ReadList(o, "window_shape", x.rank() - axis, 1));
  ASSIGN_OR_RETURN(const auto strides, ReadList(o, "strides", x.rank() - axis, 1));
  if (2 * Count(sizes) + std::max(axis, 2) > kMaxRank)
    return Invalid("makes a rank over the limit of ", kMaxRank);
  ops::Window window;
  for (int a = 0; a < Count(sizes); ++a) window.push_back({sizes[a], strides[a]});
  const Tensor windows = Windows(
      Reshape(x, Concatenated({{Product(x.dims(0, axis)), 1}, x.dims(axis, x.rank())})), window, 0);
  return Reshape(windows, Concatenated({x.dims(0, axis), windows.dims(2, windows.rank())}));
}

Result Fourier(Op o) {
  ASSIGN_OR_RETURN(const Tensor real, o.FloatsOfRank(0, 1, kMaxRank - 1));
  const Tensor spectrum = FourierTransform(ops::Stack({real, o[1]}, real.rank()), real.dim(-1),
                                           real.dim(-1), o.Flag("inverse"));
  return TupleOf({SelectAt(spectrum, real.rank(), 0), SelectAt(spectrum, real.rank(), 1)});
}

// Gives [batch, bins, frames, 2].
Result ShortTimeFourier(Op o) {
  ASSIGN_OR_RETURN(const Tensor x, o.FloatsOfRank(0, 2, 2));
  ASSIGN_OR_RETURN(const auto lengths, ReadList(o, "n_fft", 1, 1));
  ASSIGN_OR_RETURN(const auto hops, ReadList(o, "hop_length", 1, 1));
  const int64_t length = lengths[0];
  if (o.Int("win_length", length) != length)
    return Unsupported("has a win_length other than n_fft, which is not supported");
  const Tensor frames = SelectAt(Windows(Unsqueeze(x, 1), {{length, hops[0]}}, 0), 1, 0) *
                        Cast(Conform(o[1], {length}, "its window"), x.dtype());
  const Tensor spectrum = FourierTransform(
      Unsqueeze(frames, 3), length, o.Flag("onesided", true) ? length / 2 + 1 : length, false);
  return MoveAxis(o.Flag("normalized") ? spectrum / std::sqrt(length) : spectrum, 2, 1);
}

constexpr OperatorRow kRows[] = {
    {"dft", Fourier, 2},
    {"nn.fifo_buffer", FifoBuffer, 2},
    {"reverse_sequence", ReverseSequence, 2},
    {"sequence_mask", SequenceMask, 2},
    {"sliding_window", SlidingWindow, 1},
    {"stft", ShortTimeFourier, 2},
    {"unique", DistinctValues, 1},
};

}  // namespace

absl::Span<const OperatorRow> SequenceOperators() { return kRows; }

}  // namespace limber::relay
