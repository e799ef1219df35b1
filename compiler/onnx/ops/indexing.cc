#include "compiler/ops/indexing.h"

#include "compiler/onnx/op_table.h"
#include "compiler/ops/routine.h"
#include "compiler/ops/shape.h"

namespace limber::onnx {
namespace {

// A node's indices, as the two ways to use them on any tensor of its data's shape.
struct Addressing {
  absl::FunctionRef<Tensor(Tensor x)> take;
  absl::FunctionRef<Tensor(Tensor x, Tensor updates, std::optional<ScalarFn> combine)> put;
};

// Each element counts as one of its own updates. Integers round down.
Tensor ScatterMean(const Addressing& at, Tensor x, Tensor updates) {
  const DType type = x.dtype();
  x = WidenForRoutine(x);
  updates = WidenForRoutine(updates);
  const auto ones = [&](Tensor like) { return Full(x.composer(), DType::kI64, like.dims(), 1); };
  const Tensor counts = Cast(at.put(ones(x), ones(updates), ScalarFn::kAdd), x.dtype());
  if (IsFloat(type)) return at.put(x, updates, ScalarFn::kAdd) / counts;
  // Quotients and remainders are summed apart, so that neither sum overflows.
  const auto sum_of = [&](ScalarFn part) {
    return at.put(ops::Apply(part, {x, counts}), ops::Apply(part, {updates, at.take(counts)}),
                  ScalarFn::kAdd);
  };
  return Cast(sum_of(ScalarFn::kFloorDiv) + sum_of(ScalarFn::kFloorMod) / counts, type);
}

absl::StatusOr<Tensor> Scatter(const Node& n, const Addressing& at, Tensor x, Tensor updates) {
  using enum ScalarFn;
  ASSIGN_OR_RETURN(const int choice,
                   n.Choice("reduction", {"none", "add", "mul", "max", "min", "mean"}));
  const bool is_bool = x.dtype() == DType::kBool;
  const std::optional<ScalarFn> fns[] = {std::nullopt, is_bool ? kMax : kAdd, is_bool ? kMin : kMul,
                                         kMax, kMin};
  if (choice < std::ssize(fns)) return at.put(x, updates, fns[choice]);
  if (is_bool || updates.dtype() != x.dtype())
    return Invalid("cannot take the mean of ", NameOf(x.dtype()), " and ", NameOf(updates.dtype()));
  return ScatterMean(at, x, updates);
}

absl::Status CheckCoordinates(Tensor x, Tensor indices, int64_t batch_rank) {
  if (batch_rank < 0 || batch_rank >= indices.rank())
    return Invalid("needs indices of a rank above ", batch_rank);
  const Dim& length = indices.dim(-1);
  if (!length.is_constant())
    return Unsupported("has indices whose last axis is not of a fixed size");
  if (length.constant() < 1 || length.constant() > x.rank() - batch_rank)
    return Invalid("has ", length.constant(), " coordinates for a tensor of rank ", x.rank());
  return absl::OkStatus();
}

absl::Status Gather(Node& n) {
  ASSIGN_OR_RETURN(const int axis, n.Axis(0, n[0].rank()));
  const std::optional<ops::Quantized>& table = n.ItemAt(0).quantized;
  if (!table) return n.Give(Take(n[0], n[1], axis));
  // Only what is taken is dequantised, so that a table stays narrow.
  const auto take = [&](Tensor x) {
    return x && x.rank() > 0 ? Take(BroadcastTo(x, n[0].dims()), n[1], axis) : x;
  };
  return n.Give(
      Cast(Dequantize(take(table->values), take(table->scale), take(table->zero)), n[0].dtype()));
}

absl::Status GatherElements(Node& n) {
  ASSIGN_OR_RETURN(const int axis, n.Axis(0, n[0].rank()));
  ASSIGN_OR_RETURN(const Tensor indices, n.InputOfRank(1, n[0].rank(), n[0].rank()));
  return n.Give(TakeAlongAxis(n[0], indices, axis));
}

absl::Status GatherND(Node& n) {
  const int64_t batch_rank = n.Int("batch_dims", 0);
  RETURN_IF_ERROR(CheckCoordinates(n[0], n[1], batch_rank));
  return n.Give(GatherNd(n[0], n[1], static_cast<int>(batch_rank)));
}

absl::Status ScatterElements(Node& n) {
  ASSIGN_OR_RETURN(const int axis, n.Axis(0, n[0].rank()));
  ASSIGN_OR_RETURN(const Tensor indices, n.InputOfRank(1, n[0].rank(), n[0].rank()));
  const auto take = [&](Tensor x) { return TakeAlongAxis(x, indices, axis); };
  const auto put = [&](Tensor x, Tensor updates, std::optional<ScalarFn> combine) {
    return PutAlongAxis(x, indices, updates, axis, combine);
  };
  ASSIGN_OR_RETURN(const Tensor y, Scatter(n, {take, put}, n[0], n[2]));
  return n.Give(y);
}

absl::Status ScatterND(Node& n) {
  ASSIGN_OR_RETURN(Tensor indices, n.InputOfRank(1, 1));
  // With no coordinates, each update is for the whole tensor: row 0 along a new axis.
  const bool is_whole = indices.dim(-1) == 0;
  const Tensor data = is_whole ? Unsqueeze(n[0], 0) : n[0];
  if (is_whole) {
    indices = Full(n.composer(), DType::kI64,
                   ops::Concatenated({indices.dims(0, indices.rank() - 1), {1}}), 0);
  }
  RETURN_IF_ERROR(CheckCoordinates(data, indices, 0));
  const auto take = [&](Tensor x) { return GatherNd(x, indices, 0); };
  const auto put = [&](Tensor x, Tensor updates, std::optional<ScalarFn> combine) {
    return ScatterNd(x, indices, updates, combine);
  };
  ASSIGN_OR_RETURN(const Tensor y, Scatter(n, {take, put}, data, n[2]));
  return n.Give(is_whole ? SelectAt(y, 0, 0) : y);
}

absl::Status TensorScatter(Node& n) {
  ops::Composer& c = n.composer();
  ASSIGN_OR_RETURN(const Tensor cache, n.InputOfRank(0, 2));
  ASSIGN_OR_RETURN(const Tensor update, n.InputOfRank(1, cache.rank(), cache.rank()));
  ASSIGN_OR_RETURN(const int axis, n.Axis(-2, cache.rank()));
  ASSIGN_OR_RETURN(const int is_circular, n.Choice("mode", {"linear", "circular"}));
  if (axis == 0) return Invalid("has the batch axis as its sequence axis");
  for (int a = 0; a < axis; ++a)
    RequireEqual(c, cache.dim(a), update.dim(a), "the leading sizes of its cache and update");
  const Dims leading = update.dims(0, axis + 1);
  Tensors coordinates;
  for (int a = 0; a <= axis; ++a) coordinates.push_back(IotaAlong(c, leading, a));
  if (n.HasInput(2))
    coordinates[axis] = coordinates[axis] +
                        AlongAxis(Conform(n[2], {update.dim(0)}, "its write indices"), 0, axis + 1);
  if (is_circular)
    coordinates[axis] = ops::Apply(ScalarFn::kFloorMod, {coordinates[axis], cache.dim(axis)});
  return n.Give(ScatterNd(cache, Stack(coordinates, axis + 1), update));
}

absl::Status TopK(Node& n) {
  n.Ignore({"sorted"});  // Where any order will do, so will the sorted one.
  ASSIGN_OR_RETURN(const int axis, n.Axis(-1, n[0].rank()));
  const auto [values, indices] = ops::TopK(n[0], n.HasInput(1) ? ReadDim(n[1]) : n.Int("k", 0),
                                           axis, n.Int("largest", 1) != 0);
  return n.Give({values, indices});
}

// Without an axis, these work on the flattened input.
absl::StatusOr<std::pair<Tensor, int>> InputAndAxis(const Node& n) {
  if (!n.Find("axis")) return std::pair(Reshape(n[0], {n[0].size()}), 0);
  ASSIGN_OR_RETURN(const int axis, n.Axis(0, n[0].rank()));
  return std::pair(n[0], axis);
}

absl::Status Compress(Node& n) {
  ASSIGN_OR_RETURN(const auto input, InputAndAxis(n));
  ASSIGN_OR_RETURN(const Tensor mask, n.InputOfRank(1, 1, 1));
  return n.Give(Take(input.first, TruePositions(Cast(mask, DType::kBool)), input.second));
}

absl::Status Unique(Node& n) {
  ASSIGN_OR_RETURN(const auto input, InputAndAxis(n));
  const auto [x, axis] = input;
  const ops::UniqueResult unique = ops::Unique(MoveAxis(x, axis, 0), n.Int("sorted", 1) != 0);
  return n.Give({MoveAxis(unique.values, 0, axis), unique.first_indices, unique.inverse_indices,
                 unique.counts});
}

absl::Status ReverseSequence(Node& n) {
  ops::Composer& c = n.composer();
  ASSIGN_OR_RETURN(const Tensor input, n.InputOfRank(0, 2));
  ASSIGN_OR_RETURN(const int time, n.Axis(0, 2, "time_axis"));
  ASSIGN_OR_RETURN(const int batch, n.Axis(1, 2, "batch_axis"));
  if (batch == time) return Invalid("has ", time, " as both its batch_axis and its time_axis");
  const Tensor x = MoveAxis(input, time, 0);
  const Tensor lengths = Cast(Conform(n[1], {x.dim(1)}, "its sequence lengths"), DType::kI64);
  c.RequireElements(lengths.value(), 0, x.dim(0) + 1, [&](const Message& length) {
    return Message::Of("has the sequence length ", length, ", but its input has ", x.dim(0),
                       " steps");
  });
  const Tensor t = IotaAlong(c, x.dims(0, 2), 0);
  return n.Give(MoveAxis(
      GatherUnchecked(x, 0, {Where(t < lengths, lengths - 1 - t, t), IotaAlong(c, t.dims(), 1)}), 0,
      time));
}

constexpr OpRow kRows[] = {
    {"Compress", Compress, 2, Takes::kTensors},
    {"Gather", Gather, 2, Takes::kTensors},
    {"GatherElements", GatherElements, 2, Takes::kTensors},
    {"GatherND", GatherND, 2, Takes::kTensors},
    {"NonZero", [](Node& n) { return n.Give(NonZero(n[0])); }, 1},
    {"ReverseSequence", ReverseSequence, 2, Takes::kTensors},
    {"Scatter", ScatterElements, 3},
    {"ScatterElements", ScatterElements, 3},
    {"ScatterND", ScatterND, 3},
    {"TensorScatter", TensorScatter, 2, Takes::kTensors},
    {"TopK", TopK, 1},
    {"Unique", Unique, 1},
};

}  // namespace

OpFamily IndexingOps() { return {"Indexing", kRows}; }

}  // namespace limber::onnx
