#include "compiler/ops/forest.h"

#include <algorithm>

#include "compiler/ops/indexing.h"
#include "compiler/ops/loop.h"
#include "compiler/ops/reduce.h"
#include "compiler/ops/shape.h"
#include "compiler/ops/table.h"
#include "support/status.h"

namespace limber::ops {
namespace {

constexpr int64_t kMaxVoteEntries = 1 << 27;

// The branches on the longest path. Nodes may have several parents.
absl::StatusOr<int> DepthOf(const Forest& forest) {
  std::vector<int> parents(forest.nodes.size());
  for (const TreeNode& node : forest.nodes) {
    if (node.is_leaf) continue;
    ++parents[node.if_true];
    ++parents[node.if_false];
  }
  std::vector<int64_t> order;
  for (int i = 0; i < Count(parents); ++i) {
    if (parents[i] == 0) order.push_back(i);
  }
  std::vector<int> depths(forest.nodes.size());
  for (size_t next = 0; next < order.size(); ++next) {
    const TreeNode& node = forest.nodes[order[next]];
    if (node.is_leaf) continue;
    for (const int64_t child : {node.if_true, node.if_false}) {
      depths[child] = std::max(depths[child], depths[order[next]] + 1);
      if (--parents[child] == 0) order.push_back(child);
    }
  }
  if (order.size() != forest.nodes.size()) return Invalid("has a tree with a cycle");
  return std::ranges::max(depths);
}

// int32 [examples, trees]. A leaf leads to itself.
Tensor LeavesReached(const Forest& forest, Tensor x, int depth) {
  Composer& c = x.composer();
  std::vector<int64_t> features, true_outcomes, children;
  std::vector<double> thresholds;
  for (int i = 0; i < Count(forest.nodes); ++i) {
    const TreeNode& node = forest.nodes[i];
    features.push_back(node.is_leaf ? 0 : node.feature);
    thresholds.push_back(node.threshold);
    true_outcomes.push_back(node.true_outcomes);
    children.push_back(node.is_leaf ? i : node.if_false);
    children.push_back(node.is_leaf ? i : node.if_true);
  }
  for (const int64_t feature : {std::ranges::min(features), std::ranges::max(features)}) {
    c.Require(Or(depth == 0, InRange(feature, 0, x.dim(1))),
              Message::Of("reads feature ", feature, ", but its input has ", x.dim(1)));
  }
  const Tensor feature_of = IntegerTable(c, DType::kI32, features);
  const Tensor threshold_of = FloatTable(c, x.dtype(), thresholds);
  const Tensor true_outcomes_of = IntegerTable(c, DType::kI32, true_outcomes);
  const Tensor child_of = IntegerTable(c, DType::kI32, children);
  const Tensor roots =
      BroadcastTo(IntegerTable(c, DType::kI32, forest.roots), {x.dim(0), Count(forest.roots)});
  const auto descend = [&](const Dim&, const Items& carries) {
    const Tensor node(c, carries[0].value);
    const Tensor value = GatherUnchecked(
        x, 0, {IotaAlong(c, node.dims(), 0), Cast(Entries(feature_of, node), DType::kI64)});
    const Tensor threshold = Entries(threshold_of, node);
    const Tensor nan = Constant(c, Scalar::FromInt(DType::kI32, TreeNode::kNan));
    const Tensor outcome =
        Where(value < threshold, int{TreeNode::kLess},
              Where(value > threshold, int{TreeNode::kGreater},
                    Where(IsEqual(value, threshold), int{TreeNode::kEqual}, nan)));
    const Tensor side = Minimum(outcome & Entries(true_outcomes_of, node), 1);
    return LoopStep{{Entries(child_of, 2 * node + side)}};
  };
  return {c, BuildLoop(c, depth, 1, {roots}, descend)[0].value};
}

// Each node has a row with a weight for every target.
Tensor FoldRows(const Forest& forest, Tensor leaves, ScalarFn fold, const Scalar& identity) {
  std::vector<double> weights(forest.nodes.size() * forest.targets, identity.ToDouble());
  for (int i = 0; i < Count(forest.nodes); ++i) {
    for (const auto& [target, weight] : forest.nodes[i].votes) {
      double& entry = weights[i * forest.targets + target];
      entry = fold == ScalarFn::kAdd   ? entry + weight
              : fold == ScalarFn::kMin ? std::min(entry, weight)
                                       : std::max(entry, weight);
    }
  }
  const Tensor table = Reshape(FloatTable(leaves.composer(), identity.type(), weights),
                               {Count(forest.nodes), forest.targets});
  return DropAxes(Reduce(fold, Entries(table, leaves), {1}), {1});
}

// Each node has `width` weights, and the target of each.
Tensor FoldScattered(const Forest& forest, Tensor leaves, ScalarFn fold, const Scalar& identity,
                     int64_t width) {
  Composer& c = leaves.composer();
  std::vector<double> weights(forest.nodes.size() * width, identity.ToDouble());
  std::vector<int64_t> targets(weights.size());
  for (int i = 0; i < Count(forest.nodes); ++i) {
    int64_t slot = i * width;
    for (const auto& [target, weight] : forest.nodes[i].votes) {
      targets[slot] = target;
      weights[slot++] = weight;
    }
  }
  const auto reached = [&](Tensor table) {
    return Reshape(Entries(Reshape(table, {Count(forest.nodes), width}), leaves),
                   {leaves.dim(0), leaves.dim(1) * width});
  };
  return PutAlongAxis(
      Full(c, identity.type(), {leaves.dim(0), forest.targets}, identity.ToDouble()),
      reached(IntegerTable(c, DType::kI32, targets)),
      reached(FloatTable(c, identity.type(), weights)), 1, fold);
}

}  // namespace

absl::StatusOr<Tensor> Evaluate(const Forest& forest, Tensor x, ScalarFn fold) {
  if (forest.roots.empty()) return Invalid("has no trees");
  int64_t most_votes = 1;
  for (const TreeNode& node : forest.nodes) {
    most_votes = std::max<int64_t>(most_votes, Count(node.votes));
    for (const TreeNode::Vote& vote : node.votes) {
      if (vote.target < 0 || vote.target >= forest.targets)
        return Invalid("has a vote for target ", vote.target, " of ", forest.targets);
    }
  }
  // Whole rows are read as vectors, which pays even if most of each is empty.
  const bool has_rows = forest.targets <= 4 * most_votes;
  if ((has_rows ? forest.targets : most_votes) * Count(forest.nodes) > kMaxVoteEntries)
    return Unsupported("needs a table of more than ", kMaxVoteEntries, " votes");
  ASSIGN_OR_RETURN(const int depth, DepthOf(forest));
  const Tensor leaves = LeavesReached(forest, x, depth);
  const Scalar identity = IdentityOf(fold, x.dtype());
  const Tensor folded = has_rows ? FoldRows(forest, leaves, fold, identity)
                                 : FoldScattered(forest, leaves, fold, identity, most_votes);
  return fold == ScalarFn::kAdd ? folded : Where(IsEqual(folded, identity.ToDouble()), 0, folded);
}

}  // namespace limber::ops
