#include <algorithm>

#include "compiler/onnx/op_table.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/shape.h"

namespace limber::onnx {
namespace {

template <typename T>
TensorData VectorOrScalar(DType dtype, const std::vector<T>& numbers, bool is_vector) {
  const Bytes data =
      Bytes::CopyOf({reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(T)});
  return {dtype, is_vector ? std::vector<int64_t>{std::ssize(numbers)} : std::vector<int64_t>(),
          data};
}

absl::Status Constant(Node& n) {
  const auto give = [&](const TensorData& data) {
    return n.Give(MakeConstant(n.composer(), data));
  };
  for (const char* name : {"value", "sparse_value"}) {
    if (const Attribute* value = n.Find(name); value && value->tensor) return give(*value->tensor);
  }
  if (const Attribute* value = n.Find("value_ints"))
    return give(VectorOrScalar(DType::kI64, value->ints, true));
  if (const Attribute* value = n.Find("value_floats"))
    return give(VectorOrScalar(DType::kF32, value->floats, true));
  if (n.Find("value_int"))
    return give(VectorOrScalar(DType::kI64, std::vector{n.Int("value_int", 0)}, false));
  if (n.Find("value_float"))
    return give(VectorOrScalar(DType::kF32,
                               std::vector{static_cast<float>(n.Float("value_float", 0))}, false));
  return Unsupported("has no value, or one of strings");
}

absl::Status ConstantOfShape(Node& n) {
  ops::Composer& c = n.composer();
  const Attribute* value = n.Find("value");
  const Tensor fill =
      value && value->tensor ? MakeConstant(c, *value->tensor) : Full(c, DType::kF32, {}, 0);
  if (fill.size() != 1) return Invalid("needs a single value to fill with");
  Dims dims = ReadDims(n[0]);
  for (Dim& dim : dims) dim = AsExtent(c, dim);
  return n.Give(fill.With(c.Splat(fill.value(), dims)));
}

absl::Status Shape(Node& n) {
  const int64_t rank = n[0].rank();
  const auto position = [&](int64_t index) {
    return static_cast<int>(std::clamp<int64_t>(index < 0 ? index + rank : index, 0, rank));
  };
  const int start = position(n.Int("start", 0));
  return n.Give(
      FromDims(n.composer(), n[0].dims(start, std::max(start, position(n.Int("end", rank))))));
}

absl::Status EyeLike(Node& n) {
  ASSIGN_OR_RETURN(const Tensor x, n.InputOfRank(0, 2, 2));
  ASSIGN_OR_RETURN(const DType type, n.Type("dtype", x.dtype()));
  ops::Composer& c = n.composer();
  return n.Give(
      Cast(IsEqual(IotaAlong(c, x.dims(), 0) + n.Int("k", 0), IotaAlong(c, x.dims(), 1)), type));
}

absl::Status OneHot(Node& n) {
  ops::Composer& c = n.composer();
  ASSIGN_OR_RETURN(const int axis, n.Axis(-1, n[0].rank() + 1));
  const Dim depth = AsExtent(c, ReadDim(Cast(n[1], DType::kI64)));
  const Tensor values = Conform(n[2], {2}, "its values");
  const Tensor indices = Unsqueeze(Cast(n[0], DType::kI64), axis);
  // Before opset 11, a negative index was out of range.
  const Tensor positions = n.opset() < 11 ? indices : Where(indices < 0, indices + depth, indices);
  const Tensor is_hot = IsEqual(positions, AlongAxis(Iota(c, depth), axis, indices.rank()));
  return n.Give(Where(is_hot, SelectAt(values, 0, 1), SelectAt(values, 0, 0)));
}

absl::Status Range(Node& n) {
  ASSIGN_OR_RETURN(const DType stash, n.Type("stash_type", DType::kF32));
  const auto wide = [&](int input) {
    return IsHalf(n[input].dtype()) && stash == DType::kF64 ? Cast(n[input], stash)
                                                            : Widen(n[input]);
  };
  return n.Give(Cast(Arange(wide(0), wide(1), wide(2)), n[0].dtype()));
}

constexpr OpRow kRows[] = {
    {"Constant", Constant, 0},
    {"ConstantOfShape", ConstantOfShape, 1},
    {"EyeLike", EyeLike, 1, Takes::kTensors},
    {"OneHot", OneHot, 3, Takes::kTensors},
    {"Range", Range, 3, Takes::kTensors},
    {"Shape", Shape, 1, Takes::kTensors},
    {"Size", [](Node& n) { return n.Give(FromDim(n.composer(), n[0].size())); }, 1,
     Takes::kTensors},
};

}  // namespace

OpFamily CreationOps() { return {"Constants and shapes", kRows}; }

}  // namespace limber::onnx
