#include "compiler/onnx/op_table.h"
#include "compiler/ops/shape.h"

namespace limber::onnx {
namespace {

using enum ScalarFn;
using ops::AxisRange;
using ops::Sum;

using Reducer = Tensor (*)(Tensor, const Axes&);

template <ScalarFn kFn>
Tensor Fold(Tensor x, const Axes& axes) {
  return Reduce(kFn, x, axes);
}

// Computes in float64 if the input is of integers.
template <Reducer kReduce>
Tensor ViaFloat(Tensor x, const Axes& axes) {
  return IsFloat(x.dtype()) ? kReduce(x, axes)
                            : Cast(kReduce(Cast(x, DType::kF64), axes), x.dtype());
}

Tensor SumOfMagnitudes(Tensor x, const Axes& axes) { return Sum(Abs(x), axes); }
Tensor SumOfSquares(Tensor x, const Axes& axes) { return Sum(x * x, axes); }
Tensor Norm(Tensor x, const Axes& axes) { return Sqrt(SumOfSquares(x, axes)); }
Tensor LogOfSum(Tensor x, const Axes& axes) { return Log(Sum(x, axes)); }

// Each axis is viewed as two, one kept and one reduced, of which one has length 1.
absl::Status ReduceOverRunTimeAxes(Node& n, Reducer reduce, const Dims& axes) {
  const Tensor x = n[0];
  const int rank = x.rank();
  if (Count(axes) > rank) return Invalid("has more axes than its input");
  if (2 * rank > kMaxRank)
    return Unsupported("takes its axes at run time, for an input of a rank over ", kMaxRank / 2);
  const Dims flags = AxisFlags(n.composer(), axes, rank);
  Dims dims(size_t{2} * rank);
  for (int axis = 0; axis < rank; ++axis) {
    dims[axis] = Select(flags[axis], 1, x.dim(axis));
    dims[rank + axis] = Select(flags[axis], x.dim(axis), 1);
  }
  const Tensor doubled = View(x, dims, [&](Dims i) {
    for (int axis = 0; axis < rank; ++axis) i[axis] = i[axis] + i[rank + axis];
    i.resize(rank);
    return i;
  });
  const Tensor kept =
      DropAxes(reduce(doubled, AxisRange(rank, 2 * rank)), AxisRange(rank, 2 * rank));
  return n.Give(n.Int("keepdims", 1)
                    ? kept
                    : Reshape(kept, ops::WithoutFlagged(x.dims(), flags, rank - Count(axes))));
}

template <Reducer kReduce>
absl::Status Reduction(Node& n) {
  const Dims given = n.DimsFrom("axes", 1).value_or(Dims());
  const bool none_means_all = n.Int("noop_with_empty_axes", 0) == 0;
  const std::optional<std::vector<int64_t>> known = AsConstants(given);
  if (!known) return ReduceOverRunTimeAxes(n, kReduce, given);
  ASSIGN_OR_RETURN(Axes axes, NormalizeAxes(*known, n[0].rank()));
  if (axes.empty() && none_means_all) axes = AxisRange(0, n[0].rank());
  const Tensor result = kReduce(n[0], axes);
  return n.Give(n.Int("keepdims", 1) ? result : DropAxes(result, axes));
}

template <ScalarFn kFn>
absl::Status ArgExtreme(Node& n) {
  ASSIGN_OR_RETURN(const int axis, n.Axis(0, n[0].rank()));
  const Tensor result = ops::ArgExtreme(kFn, n[0], axis, n.Int("select_last_index", 0) != 0);
  return n.Give(n.Int("keepdims", 1) ? result : DropAxes(result, {axis}));
}

template <ScalarFn kFn>
absl::Status Cumulative(Node& n) {
  ASSIGN_OR_RETURN(const Tensor input, n.InputOfRank(0, 1));
  const bool backwards = n.Int("reverse", 0) != 0;
  Tensor x = AroundAxis(input, ReadDim(n[1]));
  if (backwards) x = Flip(x, 1);
  if (n.Int("exclusive", 0)) x = Pad(x, {0, 1, 0}, {0, -1, 0}, kFn == kMul ? 1 : 0);
  x = ops::Cumulative(kFn, x);
  return n.Give(Reshape(backwards ? Flip(x, 1) : x, input.dims()));
}

constexpr OpRow kRows[] = {
    {"ArgMax", ArgExtreme<kMax>, 1},
    {"ArgMin", ArgExtreme<kMin>, 1},
    {"CumProd", Cumulative<kMul>, 2},
    {"CumSum", Cumulative<kAdd>, 2},
    {"ReduceL1", Reduction<SumOfMagnitudes>, 1},
    {"ReduceL2", Reduction<ViaFloat<Norm>>, 1},
    {"ReduceLogSum", Reduction<ViaFloat<LogOfSum>>, 1},
    {"ReduceLogSumExp", Reduction<ViaFloat<ops::LogSumExp>>, 1},
    {"ReduceMax", Reduction<Fold<kMax>>, 1},
    {"ReduceMean", Reduction<ops::Mean>, 1},
    {"ReduceMin", Reduction<Fold<kMin>>, 1},
    {"ReduceProd", Reduction<Fold<kMul>>, 1},
    {"ReduceSum", Reduction<Fold<kAdd>>, 1},
    {"ReduceSumSquare", Reduction<SumOfSquares>, 1},
};

}  // namespace

OpFamily ReductionOps() { return {"Reductions", kRows}; }

}  // namespace limber::onnx
