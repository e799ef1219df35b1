#include "compiler/ops/attention.h"

#include <algorithm>
#include <limits>

#include "compiler/onnx/op_table.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/linear.h"
#include "compiler/ops/linear_attention.h"
#include "compiler/ops/shape.h"

namespace limber::onnx {
namespace {

constexpr double kMasked = -std::numeric_limits<double>::infinity();

// [batch, heads, length, depth], from that or from [batch, length, heads * depth].
absl::StatusOr<Tensor> InputByHead(const Node& n, int input, const std::string& heads_attribute) {
  ASSIGN_OR_RETURN(const Tensor x, n.InputOfRank(input, 3, 4));
  const int64_t heads = n.Int(heads_attribute, 0);
  if (x.rank() == 4) return x;
  if (heads < 1 || heads > kMaxExtent)
    return Invalid("needs ", heads_attribute, " for an input of rank 3");
  return SplitHeads(x, heads);
}

// The inverse, if the first input had rank 3.
Tensor LikeFirstInput(const Node& n, Tensor y) { return n[0].rank() == 4 ? y : MergeHeads(y); }

Tensor GroupedMatMul(Tensor a, Tensor b) { return MatMul(a, RepeatHeads(b, a.dim(1))); }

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

// An input [batch, time, heads * width] as float32 [batch, time, heads, width].
absl::StatusOr<Tensor> TokensByHead(const Node& n, int input, int64_t heads,
                                    absl::string_view what) {
  ASSIGN_OR_RETURN(const Tensor x, n.InputOfRank(input, 3, 3));
  const Dims dims = {n[0].dim(0), n[0].dim(1), heads, FloorDiv(x.dim(2), heads)};
  n.composer().Require(
      Equal(heads * dims[3], x.dim(2)),
      Message::Of("cannot divide ", what, " of width ", x.dim(2), " among ", heads, " heads"));
  return Reshape(Conform(Cast(x, DType::kF32), {dims[0], dims[1], x.dim(2)}, what), dims);
}

// Reads the decay and the rates, which the update rule demands or forbids.
absl::Status ReadGates(const Node& n, ops::LinearAttentionInputs& inputs) {
  enum Rule : uint8_t { kGatedDelta, kGated, kDelta };
  ASSIGN_OR_RETURN(const int rule,
                   n.Choice("update_rule", {"gated_delta", "gated", "delta", "linear"}));
  const bool decays = rule == kGatedDelta || rule == kGated;
  const bool corrects = rule == kGatedDelta || rule == kDelta;
  if (decays != n.HasInput(4) || corrects != n.HasInput(5)) {
    return Invalid("has the update_rule ", n.String("update_rule", "gated_delta"), ", which takes ",
                   decays ? "a" : "no", " decay and ", corrects ? "a" : "no", " beta");
  }
  if (decays) {
    ASSIGN_OR_RETURN(inputs.log_decay,
                     TokensByHead(n, 4, inputs.values.dim(2).constant(), "its decay"));
  }
  if (corrects) {
    ASSIGN_OR_RETURN(const Tensor beta, TokensByHead(n, 5, 1, "its beta"));
    inputs.rates = SelectAt(beta, 2, 0);
  }
  return absl::OkStatus();
}

absl::Status LinearAttention(Node& n) {
  n.Ignore({"chunk_size"});  // A hint for other algorithms.
  ASSIGN_OR_RETURN(const int64_t query_heads, n.Size("q_num_heads", 0, 1));
  ASSIGN_OR_RETURN(const int64_t key_heads, n.Size("kv_num_heads", 0, 1));
  ASSIGN_OR_RETURN(const int64_t value_heads, n.Size("v_num_heads", 0, 0));
  if (query_heads % key_heads != 0 || value_heads % key_heads != 0 ||
      (value_heads != 0 && query_heads != key_heads)) {
    return Invalid("cannot share ", key_heads, " key heads among ", query_heads,
                   " query heads and ", value_heads != 0 ? value_heads : key_heads, " value heads");
  }
  ops::LinearAttentionInputs inputs;
  ASSIGN_OR_RETURN(inputs.queries, TokensByHead(n, 0, query_heads, "its queries"));
  ASSIGN_OR_RETURN(inputs.keys, TokensByHead(n, 1, key_heads, "its keys"));
  ASSIGN_OR_RETURN(inputs.values,
                   TokensByHead(n, 2, std::max(key_heads, value_heads), "its values"));
  if (n.HasInput(3)) inputs.state = Cast(n[3], DType::kF32);
  RETURN_IF_ERROR(ReadGates(n, inputs));

  const ops::LinearAttentionResult result = AttendLinearly(inputs, n.Wants(2));
  const double scale = n.Float("scale", 0);
  const Tensor y = scale != 0 ? result.outputs * scale
                              : result.outputs * InverseRoot(result.outputs, inputs.keys.dim(3));
  const DType state_type = n[n.HasInput(3) ? 3 : 0].dtype();
  return n.Give({Reshape(Cast(y, n[0].dtype()), {y.dim(0), y.dim(1), y.dim(2) * y.dim(3)}),
                 Cast(result.state, state_type),
                 n.Wants(2) ? Cast(result.states, state_type) : Tensor()});
}

// Its state is only the last inputs, so all steps are computed at once, with the channels last.
absl::Status CausalConvWithState(Node& n) {
  ops::Composer& c = n.composer();
  ASSIGN_OR_RETURN(const Tensor x, n.InputOfRank(0, 3, 3));
  ASSIGN_OR_RETURN(const Tensor weights, n.InputOfRank(1, 3, 3));
  ASSIGN_OR_RETURN(const int64_t dilation, n.Size("dilation", 1, 1));
  ASSIGN_OR_RETURN(const int is_activated, n.Choice("activation", {"none", "silu", "swish"}));
  const Dim &channels = x.dim(1), &length = x.dim(2), &kernel = weights.dim(2);
  c.Require(Less(0, kernel), Message::Of("has an empty kernel"));
  const Dims state = {x.dim(0), channels, AsExtent(c, Max(kernel - 1, 0) * dilation)};
  const Tensor past =
      n.HasInput(3) ? Conform(n[3], state, "its past state") : Full(c, x.dtype(), state, 0);
  const Tensor samples = ops::Concat({Transposed(past), Transposed(x)}, 1);
  if (c.failed()) return absl::OkStatus();
  const Tensor windows = View(samples, {x.dim(0), length, kernel, channels}, [&](const Dims& i) {
    return Dims{i[0], i[1] + i[2] * dilation, i[3]};
  });
  const Tensor taps = SelectAt(Conform(weights, {channels, 1, kernel}, "its weights"), 1, 0);
  Tensor y = DropAxes(Sum(windows * Transposed(taps), {2}), {2});
  if (n.HasInput(2)) y = y + Conform(n[2], {channels}, "its bias");
  return n.Give({Transposed(is_activated ? y * Sigmoid(y) : y),
                 Transposed(Narrow(samples, 1, length, state[2]))});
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
    cos_and_sin.push_back(n.HasInput(3) ? Take(angles, n[3], 0) : angles);
  }
  return n.Give(
      LikeFirstInput(n, Rotate(x, cos_and_sin[0], cos_and_sin[1], n.Int("interleaved", 0) != 0)));
}

constexpr OpRow kRows[] = {
    {"Attention", Attention, 3, Takes::kTensors},
    {"CausalConvWithState", CausalConvWithState, 2},
    {"LinearAttention", LinearAttention, 3, Takes::kTensors},
    {"RotaryEmbedding", RotaryEmbedding, 3},
};

}  // namespace

OpFamily AttentionOps() { return {"Attention", kRows}; }

}  // namespace limber::onnx
