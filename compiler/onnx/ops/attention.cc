#include <algorithm>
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

// Which keys each query sees. Both tensors broadcast to the scores, and either may be left out.
struct Visibility {
  void Restrict(Tensor condition) { allowed = allowed ? allowed & condition : condition; }

  Tensor ApplyTo(Tensor scores) const {
    if (bias) scores = scores + BroadcastTo(bias, scores.dims());
    return allowed ? Where(BroadcastTo(allowed, scores.dims()), scores, kMasked) : scores;
  }

  // Zeroes the rows of the queries that see no key. The masks decide that, and not the softmax's
  // NaN, so that a NaN among the inputs still shows.
  Tensor WithoutBlindRows(Tensor rows) const {
    if (!may_hide_all) return rows;
    Tensor seen = bias ? ~IsEqual(bias, kMasked) : allowed;
    if (bias && allowed) seen = seen & allowed;
    return Where(Reduce(ScalarFn::kMax, seen, {3}), rows, 0);
  }

  Tensor bias = {};
  Tensor allowed = {};
  bool may_hide_all = false;
};

// With rank 4. From opset 24 on, a mask may stop short of the keys.
absl::StatusOr<Tensor> ReadMask(const Node& n, Tensor scores) {
  ASSIGN_OR_RETURN(Tensor mask, n.InputOfRank(3, 0, 4));
  const bool is_bool = mask.dtype() == DType::kBool;
  const bool is_padded = n.opset() >= 24 && mask.rank() > 0;
  if (!is_bool) mask = Cast(mask, scores.dtype());
  while (mask.rank() < 4) mask = Unsqueeze(mask, 0);
  if (!is_padded) return mask;
  const Dim& keys = scores.dim(3);
  n.composer().Require(LessEqual(mask.dim(3), Max(keys, 1)),
                       Message::Of("has a mask for ", mask.dim(3), " keys, but ", keys, " keys"));
  return Pad(mask, Dims(4), {0, 0, 0, keys - mask.dim(3)}, is_bool ? 0 : kMasked);
}

absl::StatusOr<Visibility> ReadVisibility(const Node& n, Tensor scores, const Dim& past_length) {
  ops::Composer& c = n.composer();
  const int64_t left = n.Int("left_window_size", -1);
  const int64_t right = n.Int("right_window_size", -1);
  if (left < -1 || right < -1)
    return Invalid("needs window sizes of -1 or more, but has ", std::min(left, right));
  Visibility visibility = {.may_hide_all = n.HasInput(3) || n.HasInput(6) || left >= 0};
  if (n.HasInput(3)) {
    ASSIGN_OR_RETURN(const Tensor mask, ReadMask(n, scores));
    (mask.dtype() == DType::kBool ? visibility.allowed : visibility.bias) = mask;
  }
  const Tensor key = AlongAxis(Iota(c, scores.dim(3)), 3, 4);
  Tensor query = AlongAxis(Iota(c, scores.dim(2)), 2, 4) + past_length;
  if (n.HasInput(6)) {
    if (n.HasInput(4)) return Invalid("has both past keys and nonpad_kv_seqlen");
    const Tensor lengths = Cast(Conform(n[6], {scores.dim(0)}, "its key lengths"), DType::kI64);
    c.RequireElements(lengths.value(), 0, scores.dim(3) + 1, [&](const Message& length) {
      return Message::Of("has the key length ", length, ", but ", scores.dim(3), " keys");
    });
    // The queries are the last tokens before the padding.
    query = query + (AlongAxis(lengths, 0, 4) - scores.dim(2));
    visibility.Restrict(key < AlongAxis(lengths, 0, 4));
  }
  if (n.Int("is_causal", 0) != 0) visibility.Restrict(key <= query);
  if (left >= 0) visibility.Restrict(query - key <= left);
  if (right >= 0) visibility.Restrict(key - query <= right);
  return visibility;
}

// The keys or the values, after their past if there is one.
absl::StatusOr<Tensor> WithPast(const Node& n, Tensor x, int past_input) {
  if (!n.HasInput(4) && !n.HasInput(5)) return x;
  ASSIGN_OR_RETURN(const Tensor past, n.InputOfRank(past_input, 4, 4));
  return ops::Concat({past, x}, 2);
}

Tensor InverseRoot(Tensor like, const Dim& depth) {
  return 1 / Sqrt(Cast(FromDim(like.composer(), depth), like.dtype()));
}

absl::Status Attention(Node& n) {
  ASSIGN_OR_RETURN(const Tensor query, InputByHead(n, 0, "q_num_heads"));
  ASSIGN_OR_RETURN(const Tensor new_key, InputByHead(n, 1, "kv_num_heads"));
  ASSIGN_OR_RETURN(const Tensor new_value, InputByHead(n, 2, "kv_num_heads"));
  ASSIGN_OR_RETURN(const Tensor key, WithPast(n, new_key, 4));
  ASSIGN_OR_RETURN(const Tensor value, WithPast(n, new_value, 5));
  const Tensor product = GroupedMatMul(Widen(query), Transposed(Widen(key)));
  ASSIGN_OR_RETURN(const DType precision, n.Type("softmax_precision", product.dtype()));
  if (!IsFloat(precision) || !IsFloat(query.dtype()))
    return Invalid("needs floats for its queries and its softmax");
  if (n.composer().failed()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Visibility visibility,
                   ReadVisibility(n, product, key.dim(2) - new_key.dim(2)));

  const Tensor scaled =
      n.Has("scale") ? product * n.Float("scale", 1) : product * InverseRoot(product, query.dim(3));
  const double cap = n.Float("softcap", 0);
  const Tensor capped = cap != 0 ? Tanh(scaled / cap) * cap : scaled;
  const Tensor masked = visibility.ApplyTo(capped);
  const Tensor weights =
      Cast(Cast(Softmax(Widen(Cast(masked, precision)), {3}), precision), product.dtype());
  const Tensor y =
      visibility.WithoutBlindRows(GroupedMatMul(weights, Cast(value, weights.dtype())));

  const Tensors stages = {scaled, capped, masked, visibility.WithoutBlindRows(weights)};
  const int64_t stage = n.Int("qk_matmul_output_mode", 0);
  if (stage < 0 || stage >= Count(stages))
    return Invalid("has the unknown qk_matmul_output_mode ", stage);
  return n.Give(
      {LikeFirstInput(n, Cast(y, query.dtype())), key, value, Cast(stages[stage], query.dtype())});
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
    {"Attention", Attention, 3, Takes::kTensors},
    {"RotaryEmbedding", RotaryEmbedding, 3},
};

}  // namespace

OpFamily AttentionOps() { return {"Attention", kRows}; }

}  // namespace limber::onnx
