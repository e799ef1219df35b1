// ONNX Runtime's attentions, spelled as a standard model would spell them.

#include "compiler/ops/attention.h"

#include <limits>
#include <optional>
#include <tuple>

#include "compiler/onnx/op_table.h"
#include "compiler/ops/branch.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/linear.h"
#include "compiler/ops/quantize.h"
#include "compiler/ops/reduce.h"
#include "compiler/ops/shape.h"
#include "support/status.h"

namespace limber::onnx {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Each is [batch, heads, length, depth].
struct Heads {
  Tensor queries, keys, values;
};

Tensor KeyPositions(Tensor scores) {
  return AlongAxis(Iota(scores.composer(), scores.dim(3)), 3, 4);
}
Tensor QueryPositions(Tensor scores) {
  return AlongAxis(Iota(scores.composer(), scores.dim(2)), 2, 4);
}

Tensor ScaledScores(const Node& n, const Heads& heads) {
  const Tensor product =
      MatMul(heads.queries, Transposed(RepeatHeads(heads.keys, heads.queries.dim(1))));
  const double scale = n.Float("scale", 0);
  return scale != 0 ? product * scale : product * InverseRoot(product, heads.queries.dim(3));
}

Tensor Mix(Tensor weights, Tensor values) {
  return MatMul(weights, RepeatHeads(values, weights.dim(1)));
}

// Which keys are no padding, from flags or from where they end and maybe start.
absl::StatusOr<Tensor> ReadKeyMask(const Node& n, int input, Tensor scores) {
  ASSIGN_OR_RETURN(const Tensor mask, n.InputOfRank(input, 1, 3));
  const Dim& batch = scores.dim(0);
  if (mask.rank() == 3) return Unsqueeze(mask > 0, 1);
  if (mask.rank() == 2) return Unsqueeze(Unsqueeze(mask > 0, 1), 1);
  n.composer().Require(Or(Equal(mask.dim(0), batch), Equal(mask.dim(0), 2 * batch)),
                       Message::Of("has ", mask.dim(0), " mask indices for a batch of ", batch));
  const Tensor bounds = Pad(Cast(mask, DType::kI64), {0}, {2 * batch - mask.dim(0)}, 0);
  const Tensor key = KeyPositions(scores);
  return (key < AlongAxis(Narrow(bounds, 0, 0, batch), 0, 4)) &
         (key >= AlongAxis(Narrow(bounds, 0, batch, batch), 0, 4));
}

// Padding is only made unlikely, so a query that sees nothing else still has a result.
absl::StatusOr<Tensor> AttendWithMasks(const Node& n, const Heads& heads, const Dim& past_length,
                                       int mask_input, Tensor bias) {
  Tensor scores = ScaledScores(n, heads);
  if (n.composer().failed()) return scores;
  const double filter = n.Float("mask_filter_value", -10000);
  if (bias) scores = scores + BroadcastTo(bias, scores.dims());
  if (n.HasInput(mask_input)) {
    ASSIGN_OR_RETURN(const Tensor is_token, ReadKeyMask(n, mask_input, scores));
    scores =
        scores + BroadcastTo(Where(is_token, Full(n.composer(), scores.dtype(), {}, 0), filter),
                             scores.dims());
  }
  if (n.Int("unidirectional", 0) != 0) {
    // One query sees all keys. For more, ONNX Runtime's providers disagree on where they stand
    // among the keys of other tokens.
    const Dim offset = scores.dim(3) - scores.dim(2);
    n.composer().Require(Or(LessEqual(scores.dim(2), 1), Equal(offset, past_length)),
                         Message::Of("is unidirectional, but has ", scores.dim(3) - past_length,
                                     " new keys for ", scores.dim(2), " queries"));
    const double hidden =
        n.HasInput(mask_input) ? std::numeric_limits<float>::lowest() : -kInfinity;
    scores = Where(KeyPositions(scores) <= QueryPositions(scores) + offset, scores, hidden);
  }
  return MergeHeads(Mix(Softmax(scores, {3}), heads.values));
}

// The inputs of Attention and of QAttention that are not for the projection.
struct SelfAttentionInputs {
  int mask, past;
  Tensor bias = {};
};

// `project` gives the columns of the projection from a start on.
absl::Status GiveSelfAttention(
    Node& n, const SelfAttentionInputs& inputs,
    absl::FunctionRef<Tensor(const Dim& start, const Dim& width)> project) {
  RETURN_IF_ERROR(
      n.RefuseAttributes({"do_rotary", "past_present_share_buffer", "rotary_embedding_dim"}));
  RETURN_IF_ERROR(n.InputOfRank(0, 3, 3).status());
  ASSIGN_OR_RETURN(const Tensor weights, n.InputOfRank(1, 2, 2));
  ASSIGN_OR_RETURN(const int64_t count, n.Size("num_heads", 0, 1));
  ASSIGN_OR_RETURN(const std::vector<int64_t> sizes, n.Sizes("qkv_hidden_sizes", 3, 1, 1));
  const Dims widths = n.Has("qkv_hidden_sizes") ? Dims(sizes.begin(), sizes.end())
                                                : Dims(3, FloorDiv(weights.dim(1), 3));
  RequireEqual(n.composer(), widths[0] + widths[1] + widths[2], weights.dim(1),
               "its hidden sizes and its weights' columns");
  const Tensor bias = n.HasInput(2) ? Conform(n[2], {weights.dim(1)}, "its bias") : Tensor();
  if (n.composer().failed()) return absl::OkStatus();
  Tensors parts;
  Dim start;
  for (const Dim& width : widths) {
    const Tensor part = project(start, width);
    parts.push_back(SplitHeads(bias ? part + Narrow(bias, 0, start, width) : part, count));
    start = start + width;
  }
  Heads heads = {parts[0], parts[1], parts[2]};
  if (n.HasInput(inputs.past)) {
    ASSIGN_OR_RETURN(const Tensor past, n.InputOfRank(inputs.past, 5, 5));
    const Tensors halves = Split(past, 0, {1, 1});
    heads.keys = ops::Concat({SelectAt(halves[0], 0, 0), heads.keys}, 2);
    heads.values = ops::Concat({SelectAt(halves[1], 0, 0), heads.values}, 2);
  }
  ASSIGN_OR_RETURN(const Tensor y, AttendWithMasks(n, heads, heads.keys.dim(2) - parts[1].dim(2),
                                                   inputs.mask, inputs.bias));
  return n.Give({y, n.Wants(1) ? ops::Stack({heads.keys, heads.values}, 0) : Tensor()});
}

absl::Status Attention(Node& n) {
  RETURN_IF_ERROR(n.RefuseInput(6, "past_sequence_length"));
  return GiveSelfAttention(n, {3, 4, n[5]}, [&](const Dim& start, const Dim& width) {
    return MatMul(n[0], Narrow(n[1], 1, start, width));
  });
}

absl::Status QAttention(Node& n) {
  return GiveSelfAttention(n, {5, 8}, [&](const Dim& start, const Dim& width) {
    const auto columns = [&](Tensor x) {
      return x && x.size() != 1
                 ? Narrow(Conform(x, {n[1].dim(1)}, "its weights' scales and zero points"), 0,
                          start, width)
                 : x;
    };
    return Dequantize(IntegerMatMul(n[0], n[6], Narrow(n[1], 1, start, width), columns(n[7])),
                      n[3] * columns(n[4]), {});
  });
}

absl::Status MultiHeadAttention(Node& n) {
  RETURN_IF_ERROR(n.RefuseInput(8, "past_sequence_length"));
  RETURN_IF_ERROR(n.RefuseInput(9, "cache_indirection"));
  if (n.Wants(3)) return Unsupported("gives its scores, which is not supported");
  if (!n.HasInput(1) || !n.HasInput(2))
    return Unsupported("has packed queries, keys or values, which are not supported");
  ASSIGN_OR_RETURN(const int64_t count, n.Size("num_heads", 0, 1));
  Tensors parts;
  Dims widths;
  for (int input = 0; input < 3; ++input) {
    ASSIGN_OR_RETURN(parts.emplace_back(), n.InputOfRank(input, 3, input == 0 ? 3 : 4));
    widths.push_back(parts.back().rank() == 3 ? parts.back().dim(2) : count * parts.back().dim(3));
  }
  Tensors biases(3);
  if (n.HasInput(3)) {
    ASSIGN_OR_RETURN(const Tensor bias, n.InputOfRank(3, 1, 1));
    biases = Split(bias, 0, widths);
  }
  for (int input = 0; input < 3; ++input) {
    // Keys and values that come by head are a cache, which has had its bias.
    if (parts[input].rank() == 3)
      parts[input] = SplitHeads(biases[input] ? parts[input] + biases[input] : parts[input], count);
  }
  Heads heads = {parts[0], parts[1], parts[2]};
  if (n.HasInput(6) || n.HasInput(7)) {
    ASSIGN_OR_RETURN(const Tensor past_keys, n.InputOfRank(6, 4, 4));
    ASSIGN_OR_RETURN(const Tensor past_values, n.InputOfRank(7, 4, 4));
    heads.keys = ops::Concat({past_keys, heads.keys}, 2);
    heads.values = ops::Concat({past_values, heads.values}, 2);
  }
  ASSIGN_OR_RETURN(const Tensor y,
                   AttendWithMasks(n, heads, heads.keys.dim(2) - parts[1].dim(2), 4, n[5]));
  return n.Give({y, heads.keys, heads.values, {}});
}

// `x` turned by the first `pairs` angles of the rows `positions` of two tables, which are inputs.
absl::StatusOr<Tensor> RotateBy(const Node& n, Tensor x, Tensor positions, int cos_input,
                                const std::optional<Dim>& pairs, bool interleaved) {
  Tensors angles;
  for (const int input : {cos_input, cos_input + 1}) {
    ASSIGN_OR_RETURN(const Tensor table, n.InputOfRank(input, 2, 2));
    const Dim width = pairs.value_or(table.dim(1));
    n.composer().Require(
        LessEqual(width, table.dim(1)),
        Message::Of("needs ", width, " angles for each position, but has ", table.dim(1)));
    n.composer().RequireElements(positions.value(), 0, table.dim(0), [&](const Message& position) {
      return Message::Of("has the position ", position, ", but angles for ", table.dim(0),
                         " positions");
    });
    angles.push_back(GatherUnchecked(Narrow(table, 1, 0, width), 0, {positions}));
  }
  return Rotate(x, angles[0], BroadcastTo(angles[1], angles[0].dims()), interleaved);
}

absl::Status RotaryEmbedding(Node& n) {
  RETURN_IF_ERROR(n.RefuseAttributes({"is_packed_batching"}));
  if (n.Float("scale", 1) != 1) return Unsupported("has a scale, which is not supported");
  ASSIGN_OR_RETURN(const Tensor input, n.InputOfRank(0, 3, 4));
  ASSIGN_OR_RETURN(const Tensor given, n.InputOfRank(1, 0, 2));
  ASSIGN_OR_RETURN(const Tensor table, n.InputOfRank(2, 2, 2));
  ASSIGN_OR_RETURN(const int64_t turned, n.Size("rotary_embedding_dim", 0, 0));
  ASSIGN_OR_RETURN(const int64_t count, n.Size("num_heads", 0, turned > 0 && input.rank() == 3));
  if (turned % 2 != 0) return Invalid("cannot turn ", turned, " values in pairs");
  const Tensor x =
      input.rank() == 4
          ? input
          : SplitHeads(input, turned > 0 ? count : FloorDiv(input.dim(2), 2 * table.dim(1)));
  // A single position is that of the first token.
  Tensor positions = Cast(given, DType::kI64);
  if (given.rank() < 2)
    positions = BroadcastTo(positions, {1}) + Iota(n.composer(), x.dim(2));
  else
    positions = Conform(positions, {x.dim(0), x.dim(2)}, "its positions");
  ASSIGN_OR_RETURN(const Tensor y, RotateBy(n, x, positions, 2,
                                            turned > 0 ? Dim(turned / 2) : FloorDiv(x.dim(3), 2),
                                            n.Int("interleaved", 0) != 0));
  return n.Give(input.rank() == 4 ? y : MergeHeads(y));
}

// Each row of the batch has a length of its own, and its padding at the end.
class GroupQueryAttention {
 public:
  explicit GroupQueryAttention(Node& n) : n_(n), c_(n.composer()) {}

  absl::Status Run() {
    RETURN_IF_ERROR(RefuseExtras());
    RETURN_IF_ERROR(ReadHeads());
    RETURN_IF_ERROR(ReadLengths());
    if (c_.failed()) return absl::OkStatus();
    RETURN_IF_ERROR(NormalizeAndRotate());
    heads_.keys = Appended(n_[kPastKeys], heads_.keys);
    heads_.values = Appended(n_[kPastValues], heads_.values);
    if (c_.failed()) return absl::OkStatus();
    ASSIGN_OR_RETURN(const Tensor scores, Adjusted(ScaledScores(n_, heads_)));
    return n_.Give({MergeHeads(Attend(scores)), heads_.keys, heads_.values, {}});
  }

 private:
  enum Input : uint8_t {
    kQueries,
    kKeys,
    kValues,
    kPastKeys,
    kPastValues,
    kLastPositions,
    kTotalLength,
    kCos,
    kSin,
    kPositions,
    kBias,
    kSinks,
    kKeyScale,
    kValueScale,
    kQueryNorm,
    kKeyNorm,
    kQueryLengths
  };

  absl::Status RefuseExtras() const {
    for (const auto& [input, name] : {std::pair(kKeyScale, "k_scale"),
                                      {kValueScale, "v_scale"},
                                      {kQueryLengths, "query_seqlens"}})
      RETURN_IF_ERROR(n_.RefuseInput(input, name));
    for (const char* name : {"k_quant_type", "v_quant_type"})
      RETURN_IF_ERROR(n_.Choice(name, {"NONE"}).status());
    if (n_.Wants(3)) return Unsupported("gives its scores, which is not supported");
    return n_.RefuseAttributes({"sliding_window_cache", "qk_output", "kv_cache_bit_width"});
  }

  absl::Status ReadHeads() {
    ASSIGN_OR_RETURN(const int64_t count, n_.Size("num_heads", 0, 1));
    ASSIGN_OR_RETURN(const int64_t groups, n_.Size("kv_num_heads", 0, 1));
    ASSIGN_OR_RETURN(const Tensor queries, n_.InputOfRank(kQueries, 3, 3));
    if (!n_.HasInput(kKeys) && !n_.HasInput(kValues)) {
      const Tensors parts =
          Split(SplitHeads(queries, count + 2 * groups), 1, {count, groups, groups});
      heads_ = {parts[0], parts[1], parts[2]};
      return absl::OkStatus();
    }
    heads_.queries = SplitHeads(queries, count);
    for (const auto& [input, part] : {std::pair(kKeys, &heads_.keys), {kValues, &heads_.values}}) {
      ASSIGN_OR_RETURN(const Tensor x, n_.InputOfRank(input, 3, 3));
      *part =
          SplitHeads(Conform(x, {queries.dim(0), queries.dim(1), groups * heads_.queries.dim(3)},
                             "its keys and values"),
                     groups);
    }
    return absl::OkStatus();
  }

  // A first prompt starts at 0, whatever the past holds. Later tokens end where their row does.
  absl::Status ReadLengths() {
    ASSIGN_OR_RETURN(const Tensor last, n_.InputOfRank(kLastPositions, 0, 2));
    ASSIGN_OR_RETURN(const Tensor total, n_.InputOfRank(kTotalLength, 0, 1));
    if (n_.HasInput(kPastKeys) || n_.HasInput(kPastValues)) {
      RETURN_IF_ERROR(n_.InputOfRank(kPastKeys, 4, 4).status());
      RETURN_IF_ERROR(n_.InputOfRank(kPastValues, 4, 4).status());
      past_length_ = RequireEqual(c_, n_[kPastKeys].dim(2), n_[kPastValues].dim(2),
                                  "the lengths of its past keys and values");
    }
    total_ = AsExtent(c_, ReadDim(total));
    ends_ = Cast(ReshapeInferring(last, {heads_.queries.dim(0)}, false), DType::kI64) + 1;
    c_.RequireElements(ends_.value(), 0, total_ + 1, [&](const Message& end) {
      return Message::Of("has a row of length ", end, ", but a total length of ", total_);
    });
    starts_ = (ends_ - length()) * NotEqual(total_, length());
    c_.RequireElements(starts_.value(), 0, past_length_ + 1, [&](const Message& start) {
      return Message::Of("has new tokens from position ", start, " on, but a past of length ",
                         past_length_);
    });
    return absl::OkStatus();
  }

  // Of the positions that are given, a first prompt takes only the first, and counts on from it.
  absl::StatusOr<Tensor> Positions() const {
    const Tensor counted = Unsqueeze(starts_, 1) + Iota(c_, length());
    if (!n_.HasInput(kPositions)) return counted;
    ASSIGN_OR_RETURN(const Tensor given, n_.InputOfRank(kPositions, 2, 2));
    const auto resized = [&](const Dim& rows, const Dim& columns) {
      return Pad(Cast(given, DType::kI64), {0, 0}, {rows - given.dim(0), columns - given.dim(1)},
                 0);
    };
    const Dim& batch = counted.dim(0);
    const Dim is_first_prompt = Equal(total_, length());
    c_.Require(
        Or(is_first_prompt, And(Equal(given.dim(0), batch), Equal(given.dim(1), length()))),
        Message::Of("needs positions of shape ", counted.dims(), ", but has ", given.dims()));
    return Where(FromDim(c_, is_first_prompt) > 0, resized(1, 1) + counted,
                 resized(batch, length()));
  }

  absl::Status NormalizeAndRotate() {
    const double epsilon = n_.Float("qk_norm_epsilon", 1e-6);
    const bool interleaved = n_.Int("rotary_interleaved", 0) != 0;
    ASSIGN_OR_RETURN(const Tensor positions, Positions());
    for (const auto& [x, norm, name] : {std::tuple(&heads_.queries, kQueryNorm, "q_norm_epsilon"),
                                        {&heads_.keys, kKeyNorm, "k_norm_epsilon"}}) {
      const double own_epsilon = n_.Float(name, epsilon);
      if (n_.HasInput(norm))
        *x = *x * InverseRootMeanSquare(*x, {3}, own_epsilon) * BroadcastTo(n_[norm], x->dims());
      if (n_.Int("do_rotary", 0) != 0) {
        ASSIGN_OR_RETURN(*x, RotateBy(n_, *x, positions, kCos, std::nullopt, interleaved));
      }
    }
    return absl::OkStatus();
  }

  // Each row's past, its new tokens and then zeros. The past may be a buffer with room to spare.
  Tensor Appended(Tensor past, Tensor fresh) const {
    const Tensor joined = past ? ops::Concat({past, fresh}, 2) : fresh;
    if (c_.failed()) return joined;
    const Dim room = c_.Abbreviate(Max(total_, past_length_));
    const Dim rows_are_full =
        LessEqual(past_length_, ReadDim(Reduce(ScalarFn::kMin, starts_, {0})));
    const auto close_gaps = [&] {
      const Tensor position = Iota(c_, room);
      const Tensor start = Unsqueeze(starts_, 1);
      const Tensor source = Where(position < start, position, position - start + past_length_);
      const Tensor rows =
          GatherUnchecked(MoveAxis(joined, 2, 1), 0, {IotaAlong(c_, source.dims(), 0), source});
      return Items{
          MoveAxis(Where(Unsqueeze(Unsqueeze(source < joined.dim(2), 2), 3), rows, 0), 1, 2)};
    };
    const Items result = BuildIf(
        c_, And(rows_are_full, Equal(room, joined.dim(2))),
        [&] { return Items{Narrow(joined, 2, 0, room)}; }, close_gaps);
    return c_.failed() ? joined : joined.With(result.front().value);
  }

  absl::StatusOr<Tensor> Adjusted(Tensor scores) const {
    if (const double cap = n_.Float("softcap", 0); cap > 0) scores = Tanh(scores / cap) * cap;
    if (n_.HasInput(kBias)) {
      ASSIGN_OR_RETURN(const Tensor bias, n_.InputOfRank(kBias, 4, 4));
      RequireEqual(c_, bias.dim(3), total_, "its bias and its total length");
      scores = scores + BroadcastTo(Pad(bias, Dims(4), {0, 0, 0, scores.dim(3) - bias.dim(3)}, 0),
                                    scores.dims());
    }
    return scores;
  }

  // A sink is a score that takes its share of the softmax, but has no value.
  Tensor Weigh(Tensor scores) const {
    if (n_.Int("smooth_softmax", 0) != 1 && !n_.HasInput(kSinks)) return Softmax(scores, {3});
    const Tensor sinks = n_.HasInput(kSinks)
                             ? AlongAxis(Conform(n_[kSinks], {scores.dim(1)}, "its sinks"), 1, 4)
                             : Full(c_, scores.dtype(), {}, 0);
    const Tensor largest = Maximum(Reduce(ScalarFn::kMax, scores, {3}), sinks);
    const Tensor weights = Exp(scores - largest);
    return weights / (Sum(weights, {3}) + Exp(sinks - largest));
  }

  // Padding sees no padding. Where its window has left all tokens behind, its result is 0.
  Tensor Attend(Tensor scores) const {
    const Tensor key = KeyPositions(scores);
    const Tensor query = QueryPositions(scores) + AlongAxis(starts_, 0, 4);
    Tensor last = AlongAxis(Maximum(ends_ - 1, 0), 0, 4);
    if (n_.Int("causal", 1) != 0) last = Minimum(query, last);
    const auto mix = [&](Tensor is_seen) {
      return Mix(Weigh(Where(BroadcastTo(is_seen, scores.dims()), scores, -kInfinity)),
                 heads_.values);
    };
    const int64_t window = n_.Int("local_window_size", -1);
    if (window < 0) return mix(key <= last);
    const Tensor first = query - window + 1;
    return Where(first <= last, mix((key <= last) & (key >= Minimum(first, last))), 0);
  }

  const Dim& length() const { return heads_.queries.dim(2); }

  Node& n_;
  ops::Composer& c_;
  Heads heads_;
  Dim past_length_ = 0;
  Dim total_;
  // Of each row's new tokens.
  Tensor starts_;
  Tensor ends_;
};

constexpr OpRow kRows[] = {
    {"com.microsoft::Attention", Attention, 2},
    {"com.microsoft::GroupQueryAttention", [](Node& n) { return GroupQueryAttention(n).Run(); }, 1},
    {"com.microsoft::MultiHeadAttention", MultiHeadAttention, 1},
    {"com.microsoft::QAttention", QAttention, 5},
    {"com.microsoft::RotaryEmbedding", RotaryEmbedding, 4},
};

}  // namespace

OpFamily FusedAttentionOps() { return {"ONNX Runtime's attention", kRows}; }

}  // namespace limber::onnx
