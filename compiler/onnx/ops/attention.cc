#include <limits>

#include "compiler/onnx/op_table.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/linear.h"
#include "compiler/ops/shape.h"

namespace limber::onnx {
namespace {

using ops::Concatenated;

constexpr double kMasked = -std::numeric_limits<double>::infinity();

// [batch, heads, length, depth], from that or from [batch, length, heads * depth].
absl::StatusOr<Tensor> InputByHead(const Node& n, int input, const std::string& heads_attribute) {
  ASSIGN_OR_RETURN(const Tensor x, n.InputOfRank(input, 3, 4));
  const int64_t heads = n.Int(heads_attribute, 0);
  if (x.rank() == 4) return x;
  if (heads < 1 || heads > kMaxExtent)
    return Invalid("needs ", heads_attribute, " for an input of rank 3");
  return MoveAxis(
      ReshapeInferring(x, {x.dim(0), x.dim(1), heads, FloorDiv(x.dim(2), heads)}, false), 2, 1);
}

// The inverse, if the first input had rank 3.
Tensor LikeFirstInput(const Node& n, Tensor y) {
  return n[0].rank() == 4 ? y
                          : Reshape(MoveAxis(y, 1, 2), {y.dim(0), y.dim(2), y.dim(1) * y.dim(3)});
}

// Each group of heads of `a` shares one head of `b`, which is read in place.
Tensor GroupedMatMul(Tensor a, Tensor b) {
  const Dim group = FloorDiv(a.dim(1), b.dim(1));
  if (a.dim(1) == b.dim(1)) return MatMul(a, b);
  a.composer().Require(
      Equal(group * b.dim(1), a.dim(1)),
      Message::Of("cannot share ", b.dim(1), " key heads among ", a.dim(1), " query heads"));
  const Tensor product =
      MatMul(Reshape(a, {a.dim(0), b.dim(1), group, a.dim(2), a.dim(3)}), Unsqueeze(b, 2));
  return Reshape(product, {product.dim(0), a.dim(1), a.dim(2), b.dim(3)});
}

Tensor ApplyMasks(const Node& n, Tensor scores, const Dim& past_length) {
  ops::Composer& c = n.composer();
  const Dims dims = scores.dims();
  if (Tensor mask = n[3]) {
    if (mask.dtype() == DType::kBool) mask = Where(mask, Full(c, scores.dtype(), {}, 0), kMasked);
    // A mask may stop short of the keys.
    Dims after(mask.rank());
    if (mask.rank() > 0)
      after.back() = n.opset() >= 24 || mask.dim(-1) != 1 ? Max(dims[3] - mask.dim(-1), 0) : 0;
    scores = scores +
             BroadcastTo(Pad(Cast(mask, scores.dtype()), Dims(mask.rank()), after, kMasked), dims);
  }
  const Tensor key = IotaAlong(c, dims, 3);
  if (n.Int("is_causal", 0))
    scores = Where(key <= IotaAlong(c, dims, 2) + past_length, scores, kMasked);
  if (n.HasInput(6))
    scores =
        Where(key < AlongAxis(Conform(n[6], {dims[0]}, "its key lengths"), 0, 4), scores, kMasked);
  return scores;
}

absl::Status Attention(Node& n) {
  ASSIGN_OR_RETURN(const Tensor query, InputByHead(n, 0, "q_num_heads"));
  ASSIGN_OR_RETURN(Tensor key, InputByHead(n, 1, "kv_num_heads"));
  ASSIGN_OR_RETURN(Tensor value, InputByHead(n, 2, "kv_num_heads"));
  const Dim new_length = key.dim(2);
  if (n.HasInput(4) || n.HasInput(5)) {
    ASSIGN_OR_RETURN(const Tensor past_key, n.InputOfRank(4, 4, 4));
    ASSIGN_OR_RETURN(const Tensor past_value, n.InputOfRank(5, 4, 4));
    key = ops::Concat({past_key, key}, 2);
    value = ops::Concat({past_value, value}, 2);
  }
  const Tensor depth = Cast(FromDim(n.composer(), query.dim(3)), query.dtype());
  const Tensor product = GroupedMatMul(query, Transposed(key));
  // The stages, any of which may be asked for as an output.
  Tensors stages = {n.Find("scale") ? product * n.Float("scale", 1) : product * (1 / Sqrt(depth))};
  stages.push_back(ApplyMasks(n, stages.back(), key.dim(2) - new_length));
  const double cap = n.Float("softcap", 0);
  stages.push_back(cap > 0 ? Tanh(stages.back() / cap) * cap : stages.back());
  stages.push_back(Softmax(stages.back(), {3}));
  const int64_t stage = n.Int("qk_matmul_output_mode", 0);
  if (stage < 0 || stage >= Count(stages))
    return Invalid("has the unknown qk_matmul_output_mode ", stage);
  return n.Give(
      {LikeFirstInput(n, GroupedMatMul(stages.back(), value)), key, value, stages[stage]});
}

absl::Status RotaryEmbedding(Node& n) {
  ops::Composer& c = n.composer();
  ASSIGN_OR_RETURN(const Tensor x, InputByHead(n, 0, "num_heads"));
  const Dim turned = n.Int("rotary_embedding_dim", 0) == 0
                         ? x.dim(3)
                         : AsExtent(c, n.Int("rotary_embedding_dim", 0));
  const Dim half = FloorDiv(turned, 2);
  c.Require(And(LessEqual(turned, x.dim(3)), Equal(half * 2, turned)),
            Message::Of("cannot turn ", turned, " of a head's ", x.dim(3), " values in pairs"));
  Tensors cos_and_sin;
  for (const int input : {1, 2}) {
    ASSIGN_OR_RETURN(const Tensor table,
                     n.InputOfRank(input, n.HasInput(3) ? 2 : 3, n.HasInput(3) ? 2 : 3));
    c.Require(LessEqual(half, table.dim(-1)),
              Message::Of("needs ", half, " angles for each position, but has ", table.dim(-1)));
    const Tensor angles = Narrow(table, table.rank() - 1, 0, half);
    cos_and_sin.push_back(Unsqueeze(
        BroadcastTo(n.HasInput(3) ? Take(angles, n[3], 0) : angles, {x.dim(0), x.dim(2), half}),
        1));
  }
  const bool interleaved = n.Int("interleaved", 0) != 0;
  const auto part = [&](int which) {
    return ViewAlong(x, 3, half,
                     [&](const Dim& i) { return interleaved ? 2 * i + which : i + which * half; });
  };
  const Tensor cos = cos_and_sin[0];
  const Tensor sin = cos_and_sin[1];
  const Tensor pairs = ops::Stack({cos * part(0) - sin * part(1), sin * part(0) + cos * part(1)},
                                  interleaved ? 4 : 3);
  return n.Give(
      LikeFirstInput(n, ops::Concat({Reshape(pairs, Concatenated({x.dims(0, 3), {turned}})),
                                     Narrow(x, 3, turned, x.dim(3) - turned)},
                                    3)));
}

constexpr OpRow kRows[] = {
    {"Attention", Attention, 3},
    {"RotaryEmbedding", RotaryEmbedding, 3},
};

}  // namespace

OpFamily AttentionOps() { return {"Attention", kRows}; }

}  // namespace limber::onnx
