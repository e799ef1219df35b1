// Operators that choose elements by the values of other tensors, and those that sort.

#include "compiler/ops/indexing.h"

#include <algorithm>
#include <bit>

#include "compiler/ops/shape.h"
#include "compiler/relay/operators.h"

namespace limber::relay {
namespace {

using ops::AxisRange;
using ops::Concatenated;
using Combine = std::optional<ScalarFn>;

Result InIndexType(Op o, Tensor x) {
  ASSIGN_OR_RETURN(const DType type, o.ElementType("dtype", DType::kI32));
  return Cast(x, type);
}

Result TakeAlong(Op o) {
  enum class Mode : uint8_t { kClip, kWrap, kFast };
  const Tensor x = o.Has("axis") ? o[0] : Reshape(o[0], {o[0].size()});
  ASSIGN_OR_RETURN(const int axis, o.Axis(0, x.rank()));
  const auto mode =
      o.Choice<Mode>("mode", {{"clip", Mode::kClip}, {"wrap", Mode::kWrap}, {"fast", Mode::kFast}});
  Tensor indices = Cast(o[1], DType::kI64);
  if (mode == Mode::kClip) indices = Clip(indices, 0, x.dim(axis) - 1);
  if (mode == Mode::kWrap) indices = ops::Apply(ScalarFn::kFloorMod, {indices, x.dim(axis)});

  const int64_t given = o.Int("batch_dims", 0);
  if (given == 0) return Take(x, indices, axis);
  if (given < -indices.rank() || given > indices.rank())
    return Invalid("has ", given, " as batch_dims, but its indices have rank ", indices.rank());
  const int batch_rank = static_cast<int>(given < 0 ? given + indices.rank() : given);
  if (batch_rank > axis) return Invalid("expects its axis to come after its batch_dims");
  // The axes between the batch and `axis` come out after those of the indices, and move back.
  Tensor taken =
      GatherNd(MoveAxis(x, axis, batch_rank), Unsqueeze(indices, indices.rank()), batch_rank);
  for (int a = 0; a < axis - batch_rank; ++a)
    taken = MoveAxis(taken, indices.rank() + a, batch_rank + a);
  return taken;
}

Combine ReadCombine(Op o, const std::string& name) {
  return o.Choice<Combine>(name, {{"update", std::nullopt},
                                  {"add", ScalarFn::kAdd},
                                  {"mul", ScalarFn::kMul},
                                  {"min", ScalarFn::kMin},
                                  {"max", ScalarFn::kMax}});
}

// Gathers, or with a third argument scatters.
Result AlongOneAxis(Op o, Combine combine) {
  ASSIGN_OR_RETURN(const int axis, o.Axis(0, o[0].rank()));
  ASSIGN_OR_RETURN(const Tensor indices, o.OfRank(1, o[0].rank(), o[0].rank()));
  return o[2] ? PutAlongAxis(o[0], indices, o[2], axis, combine)
              : TakeAlongAxis(o[0], indices, axis);
}

// Relay has the coordinates along the first axis of the indices, and the composites along the last.
absl::StatusOr<Tensor> Coordinates(Op o, int64_t batch_rank, int64_t count) {
  ASSIGN_OR_RETURN(Tensor given, o.OfRank(1, 1));
  if (count >= 0 && count <= kMaxRank)
    given = Conform(given, Concatenated({{count}, given.dims(1, given.rank())}), "its indices");
  if (batch_rank < 0 || batch_rank >= given.rank() || !given.dim(0).is_constant() ||
      InRange(given.dim(0), 1, o[0].rank() - batch_rank + 1) != 1) {
    return Invalid("expects a fixed number of coordinates that fits rank ", o[0].rank());
  }
  return MoveAxis(given, 0, given.rank() - 1);
}

Result GatherByCoordinates(Op o) {
  const int64_t batch_rank = o.Int("batch_dims", 0);
  ASSIGN_OR_RETURN(const Tensor indices, Coordinates(o, batch_rank, o.Int("index_rank", -1)));
  return GatherNd(o[0], indices, static_cast<int>(batch_rank));
}

Result ScatterByCoordinates(Op o) {
  ASSIGN_OR_RETURN(const Tensor indices, Coordinates(o, 0, -1));
  return ScatterNd(o[0], indices, o[2], ReadCombine(o, "mode"));
}

Result AdvancedIndex(Op o) {
  ASSIGN_OR_RETURN(const Tensor x, o.OfRank(0, Count(o.arguments) - 1));
  Dims dims;
  for (int i = 1; o[i]; ++i) dims = BroadcastDims(o.c, dims, o[i].dims());
  Tensors coordinates;
  for (int i = 1; o[i]; ++i) coordinates.push_back(Cast(BroadcastTo(o[i], dims), DType::kI64));
  return GatherNd(x, Stack(coordinates, Count(dims)), 0);
}

Result SparseToDense(Op o) {
  ASSIGN_OR_RETURN(const Tensor given, o.OfRank(0, 0, 2));
  Dims shape = o.Integers(3, "output_shape");
  if (shape.empty() || Count(shape) > kMaxRank)
    return Invalid("cannot make a tensor of rank ", shape.size());
  for (Dim& extent : shape) extent = AsExtent(o.c, extent);
  const Dim count = given.rank() == 0 ? 1 : given.dim(0);
  const Tensor indices = Conform(given.rank() == 2 ? given : Reshape(given, {count, 1}),
                                 {count, Count(shape)}, "its indices");
  return ScatterNd(BroadcastTo(Cast(o[2], o[1].dtype()), shape), indices,
                   BroadcastTo(o[1], {count}));
}

Result InvertPermutation(Op o) {
  ASSIGN_OR_RETURN(const Tensor order, o.OfRank(0, 1, 1));
  const Tensor positions = Cast(Iota(o.c, order.dim(0)), order.dtype());
  return Put(positions, order, positions, 0);
}

Result UnravelIndex(Op o) {
  const Dims shape = ReadDims(o[1]);
  if (shape.empty()) return Invalid("expects a shape with at least one axis");
  const Dims strides = DenseStrides(shape);
  Tensors coordinates;
  for (int axis = 0; axis < Count(shape); ++axis) {
    const Tensor steps = ops::Apply(ScalarFn::kFloorDiv, {o[0], strides[axis]});
    coordinates.push_back(ops::Apply(ScalarFn::kFloorMod, {steps, shape[axis]}));
  }
  return Stack(coordinates, 0);
}

Result OneHot(Op o) {
  ASSIGN_OR_RETURN(const int axis, o.Axis(-1, o[0].rank() + 1));
  ASSIGN_OR_RETURN(const DType type, o.ElementType("dtype", o[1].dtype()));
  // With a dynamic depth, the attribute is left as it happens to be.
  const int64_t depth = o.Int("depth", 1);
  const Tensor classes = Iota(o.c, AsExtent(o.c, o[3] ? ReadDim(Cast(o[3], DType::kI64)) : depth));
  return Cast(Where(IsEqual(Unsqueeze(Cast(o[0], DType::kI64), axis),
                            ops::AlongAxis(classes, axis, o[0].rank() + 1)),
                    o[1], o[2]),
              type);
}

Result Best(Op o) {
  ASSIGN_OR_RETURN(const int axis, o.Axis(-1, o[0].rank()));
  const Dim k = o[1] ? ReadDim(o[1]) : o.Int("k", 1);
  const auto [values, positions] =
      TopK(o[0], Select(Less(k, 1), o[0].dim(axis), k), axis, !o.Flag("is_ascend"));
  ASSIGN_OR_RETURN(const Term indices, InIndexType(o, positions));
  return o.Choice<Term>(
      "ret_type",
      {{"both", Term::Tuple({values, indices})}, {"values", values}, {"indices", indices}});
}

template <bool kGivesIndices>
Result Sort(Op o) {
  ASSIGN_OR_RETURN(const int axis, o.Axis(-1, o[0].rank()));
  const auto [values, indices] = TopK(o[0], o[0].dim(axis), axis, !o.Flag("is_ascend", true));
  o.Ignore({"dtype"});  // It is the type of indices.
  return kGivesIndices ? InIndexType(o, indices) : values;
}

Result Trilu(Op o) {
  ASSIGN_OR_RETURN(const Tensor x, o.OfRank(0, 2));
  const Dims matrix = x.dims(x.rank() - 2, x.rank());
  const Tensor above = IotaAlong(o.c, matrix, 1) - IotaAlong(o.c, matrix, 0) - ReadDim(o[1]);
  return Where(o.Flag("upper", true) ? above >= 0 : above <= 0, x, 0);
}

// Replaces the diagonals k1 to k2. Those that are shorter than the longest are packed to one side.
Result SetDiagonals(Op o) {
  ASSIGN_OR_RETURN(const Tensor x, o.OfRank(0, 2));
  const int64_t low = o.Int("k1", 0);
  const int64_t high = o.Int("k2", 0);
  if (low > high || low < -kMaxExtent || high > kMaxExtent)
    return Invalid("cannot set the diagonals from ", low, " to ", high);
  const int batch_rank = x.rank() - 2;
  const Dims matrix = x.dims(batch_rank, x.rank());
  const Dim longest = AsExtent(
      o.c, Min(matrix[0] + std::min<int64_t>(high, 0), matrix[1] - std::max<int64_t>(low, 0)));
  const Dims packed = Concatenated({x.dims(0, batch_rank), {high - low + 1, longest}});
  const Tensor diagonals =
      Conform(low == high && o[1].rank() == batch_rank + 1 ? Unsqueeze(o[1], batch_rank) : o[1],
              packed, "its diagonals");
  const Tensor row = IotaAlong(o.c, matrix, 0);
  const Tensor column = IotaAlong(o.c, matrix, 1);
  const Tensor k = column - row;
  const Tensor gap = longest - Minimum(matrix[0] + Minimum(k, 0), matrix[1] - Maximum(k, 0));
  const Tensor offset = Where(k >= 0, gap * o.Flag("super_diag_right_align", true),
                              gap * o.Flag("sub_diag_right_align"));
  return Where((k >= low) & (k <= high),
               GatherUnchecked(diagonals, batch_rank, {high - k, Minimum(row, column) + offset}),
               x);
}

// A binary search, with a step for each bit that the answer can have.
Result SearchSorted(Op o) {
  ASSIGN_OR_RETURN(const Tensor sorted, o.OfRank(0, 1));
  const int last = sorted.rank() - 1;
  ASSIGN_OR_RETURN(const Tensor values, last == 0 ? o[1] : o.OfRank(1, last + 1, last + 1));
  Tensors at;
  for (const int axis : AxisRange(0, last)) {
    RequireEqual(o.c, sorted.dim(axis), values.dim(axis), "the batch sizes of its arguments");
    at.push_back(IotaAlong(o.c, values.dims(), axis));
  }
  at.emplace_back();
  const bool passes_equals = o.Flag("right");
  const Dim& length = sorted.dim(last);
  const auto most = static_cast<uint64_t>(length.is_constant() ? length.constant() : kMaxExtent);
  Tensor passed = Full(o.c, DType::kI64, values.dims(), 0);
  for (uint64_t step = std::bit_floor(most); step > 0; step /= 2) {
    at.back() = passed + (step - 1);
    const Tensor probe = GatherUnchecked(sorted, 0, at);
    passed = Where((at.back() < length) & (passes_equals ? probe <= values : probe < values),
                   passed + step, passed);
  }
  return InIndexType(o, passed);
}

constexpr OperatorRow kRows[] = {
    {"adv_index", AdvancedIndex, 2, kMaxRank},
    {"argsort", Sort<true>, 1},
    {"argwhere", [](Op o) -> Result { return Cast(Transposed(NonZero(o[0])), DType::kI32); }, 1},
    {"dyn.one_hot", OneHot, 4},
    {"dyn.sparse_to_dense", SparseToDense, 4},
    {"dyn.topk", Best, 2},
    {"gather", [](Op o) { return AlongOneAxis(o, std::nullopt); }, 2},
    {"gather_nd", GatherByCoordinates, 2},
    {"invert_permutation", InvertPermutation, 1},
    {"matrix_set_diag", SetDiagonals, 2},
    {"one_hot", OneHot, 3},
    {"scatter", [](Op o) { return AlongOneAxis(o, std::nullopt); }, 3},
    {"scatter_add", [](Op o) { return AlongOneAxis(o, ScalarFn::kAdd); }, 3},
    {"scatter_elements", [](Op o) { return AlongOneAxis(o, ReadCombine(o, "reduction")); }, 3},
    {"scatter_nd", ScatterByCoordinates, 3},
    {"searchsorted", SearchSorted, 2},
    {"sort", Sort<false>, 1},
    {"sparse_to_dense", SparseToDense, 3},
    {"take", TakeAlong, 2},
    {"topk", Best, 1},
    {"trilu", Trilu, 2},
    {"unravel_index", UnravelIndex, 2},
};

}  // namespace

absl::Span<const OperatorRow> IndexingOperators() { return kRows; }

}  // namespace limber::relay
