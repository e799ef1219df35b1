// The tree ensembles of ai.onnx.ml, read from their lists of attributes.

#include <algorithm>
#include <cmath>
#include <set>

#include "absl/container/flat_hash_map.h"
#include "compiler/onnx/op_table.h"
#include "compiler/onnx/ops/ml_common.h"
#include "compiler/ops/forest.h"
#include "compiler/ops/shape.h"
#include "compiler/ops/table.h"
#include "support/text.h"

namespace limber::onnx {
namespace {

using ops::Forest;
using ops::TreeNode;

// These two are in the order of TreeEnsemble's codes.
enum class Aggregate : uint8_t { kAverage, kSum, kMin, kMax };

struct Mode {
  absl::string_view name;
  int true_outcomes;
};
constexpr Mode kModes[] = {
    {"BRANCH_LEQ", TreeNode::kLess | TreeNode::kEqual},
    {"BRANCH_LT", TreeNode::kLess},
    {"BRANCH_GTE", TreeNode::kGreater | TreeNode::kEqual},
    {"BRANCH_GT", TreeNode::kGreater},
    {"BRANCH_EQ", TreeNode::kEqual},
    {"BRANCH_NEQ", TreeNode::kLess | TreeNode::kGreater},
};
constexpr int kMembership = std::size(kModes);

// Older ops have a second attribute for float64.
std::vector<Scalar> ReadList(const Node& n, const std::string& name) {
  return ReadScalars(n, n.Has(name + "_as_tensor") ? name + "_as_tensor" : name);
}

// Lists that run side by side. After a failure, which is kept, they read as zeros.
class Columns {
 public:
  Columns(const Node& n, int count) : n_(n), count_(count) {}

  std::vector<Scalar> Read(const std::string& name, bool is_optional = false) {
    std::vector<Scalar> column = ReadList(n_, name);
    if (Count(column) != count_ && !(is_optional && column.empty()))
      status_.Update(Invalid("needs ", count_, " values in ", name, ", but has ", column.size()));
    column.resize(count_);
    return column;
  }
  const absl::Status& status() const { return status_; }

 private:
  const Node& n_;
  int count_;
  absl::Status status_;
};

int WithNan(int true_outcomes, const Scalar& nan_is_true) {
  return true_outcomes | (nan_is_true.ToInt() != 0 ? TreeNode::kNan : 0);
}

// Positions among the nodes, by the ids of tree and node.
class NodeIndex {
 public:
  absl::Status Add(const Scalar& tree, const Scalar& node) {
    if (positions_.try_emplace({tree.ToInt(), node.ToInt()}, Count(positions_)).second)
      return absl::OkStatus();
    return Invalid("has node ", node.ToInt(), " of tree ", tree.ToInt(), " twice");
  }
  absl::StatusOr<int> Find(const Scalar& tree, const Scalar& node) const {
    const auto found = positions_.find({tree.ToInt(), node.ToInt()});
    if (found != positions_.end()) return found->second;
    return Invalid("refers to node ", node.ToInt(), " of tree ", tree.ToInt(), ", which it lacks");
  }

 private:
  absl::flat_hash_map<std::pair<int64_t, int64_t>, int> positions_;
};

// The attributes' names start with `prefix`.
absl::Status ReadVotes(const Node& n, const std::string& prefix, const NodeIndex& index,
                       Forest& forest) {
  const std::vector<int64_t> targets = n.Ints(prefix + "_ids");
  Columns columns(n, Count(targets));
  const auto trees = columns.Read(prefix + "_treeids"), ids = columns.Read(prefix + "_nodeids"),
             weights = columns.Read(prefix + "_weights");
  RETURN_IF_ERROR(columns.status());
  for (int i = 0; i < Count(targets); ++i) {
    ASSIGN_OR_RETURN(const int leaf, index.Find(trees[i], ids[i]));
    forest.nodes[leaf].votes.push_back({targets[i], weights[i].ToDouble()});
  }
  return absl::OkStatus();
}

// The form in which nodes have ids. The first node of each tree is its root.
absl::StatusOr<Forest> ReadForestByIds(const Node& n, const std::string& prefix, int64_t targets) {
  n.Ignore({"nodes_hitrates", "nodes_hitrates_as_tensor"});
  if (!n.Has("nodes_modes")) return Invalid("has no trees");
  const std::vector<std::string>& modes = n.Find("nodes_modes")->strings;
  Columns columns(n, Count(modes));
  const auto trees = columns.Read("nodes_treeids"), ids = columns.Read("nodes_nodeids"),
             features = columns.Read("nodes_featureids"), thresholds = columns.Read("nodes_values"),
             if_true = columns.Read("nodes_truenodeids"),
             if_false = columns.Read("nodes_falsenodeids"),
             nan_is_true = columns.Read("nodes_missing_value_tracks_true", true);
  RETURN_IF_ERROR(columns.status());
  Forest forest = {.nodes = std::vector<TreeNode>(modes.size()), .roots = {}, .targets = targets};
  NodeIndex index;
  std::set<int64_t> seen;
  for (int i = 0; i < Count(modes); ++i) {
    RETURN_IF_ERROR(index.Add(trees[i], ids[i]));
    if (seen.insert(trees[i].ToInt()).second) forest.roots.push_back(i);
  }
  for (int i = 0; i < Count(modes); ++i) {
    if (modes[i] == "LEAF") continue;
    const Mode* mode = std::ranges::find(kModes, modes[i], &Mode::name);
    if (mode == std::end(kModes)) return Invalid("has the unknown mode ", Quoted(modes[i]));
    TreeNode& node = forest.nodes[i];
    node = {false, features[i].ToInt(), thresholds[i].ToDouble(),
            WithNan(mode->true_outcomes, nan_is_true[i])};
    ASSIGN_OR_RETURN(node.if_true, index.Find(trees[i], if_true[i]));
    ASSIGN_OR_RETURN(node.if_false, index.Find(trees[i], if_false[i]));
  }
  RETURN_IF_ERROR(ReadVotes(n, prefix, index, forest));
  return forest;
}

// Each set is in order.
std::vector<std::vector<double>> ReadSets(const Node& n) {
  std::vector<std::vector<double>> sets;
  bool is_open = false;
  for (const Scalar& value : ReadScalars(n, "membership_values")) {
    if (!is_open) sets.emplace_back();
    is_open = !std::isnan(value.ToDouble());
    if (is_open) sets.back().push_back(value.ToDouble());
  }
  for (std::vector<double>& set : sets) std::ranges::sort(set);
  return sets;
}

// A test of membership as a binary search, which ends in `node` testing for one of the members.
TreeNode SearchAmong(absl::Span<const double> members, TreeNode node, Forest& forest) {
  if (members.empty()) return node;
  const size_t half = members.size() / 2;
  node.threshold = members[half];
  node.true_outcomes |= TreeNode::kEqual;
  if (half == 0) return node;
  const TreeNode lower = SearchAmong(members.first(half), node, forest);
  const TreeNode upper = SearchAmong(members.subspan(half), node, forest);
  node.true_outcomes = TreeNode::kLess;
  node.if_true = Count(forest.nodes);
  node.if_false = node.if_true + 1;
  forest.nodes.insert(forest.nodes.end(), {lower, upper});
  return node;
}

// The form in which branches and leaves have lists of their own. The leaves go after the branches.
absl::StatusOr<Forest> ReadForestByPositions(const Node& n) {
  n.Ignore({"nodes_hitrates"});
  const std::vector<int64_t> features = n.Ints("nodes_featureids");
  const std::vector<int64_t> targets = n.Ints("leaf_targetids");
  const int branches = Count(features);
  Columns columns(n, branches);
  const auto modes = columns.Read("nodes_modes"), thresholds = columns.Read("nodes_splits"),
             if_true = columns.Read("nodes_truenodeids"),
             if_false = columns.Read("nodes_falsenodeids"),
             true_is_leaf = columns.Read("nodes_trueleafs"),
             false_is_leaf = columns.Read("nodes_falseleafs"),
             nan_is_true = columns.Read("nodes_missing_value_tracks_true", true);
  Columns leaf_columns(n, Count(targets));
  const std::vector<Scalar> weights = leaf_columns.Read("leaf_weights");
  RETURN_IF_ERROR(columns.status());
  RETURN_IF_ERROR(leaf_columns.status());
  const auto locate = [&](int64_t position, bool is_leaf) -> absl::StatusOr<int64_t> {
    if (position < 0 || position >= (is_leaf ? Count(targets) : branches))
      return Invalid("refers to ", is_leaf ? "leaf " : "node ", position, ", which it lacks");
    return position + (is_leaf ? branches : 0);
  };

  Forest forest = {.nodes = std::vector<TreeNode>(branches), .roots = n.Ints("tree_roots")};
  ASSIGN_OR_RETURN(forest.targets, n.Size("n_targets", 0, 1));
  for (const int64_t root : forest.roots) RETURN_IF_ERROR(locate(root, false).status());
  for (int i = 0; i < Count(targets); ++i)
    forest.nodes.push_back({.votes = {{targets[i], weights[i].ToDouble()}}});
  const std::vector<std::vector<double>> sets = ReadSets(n);
  if (std::ranges::count(modes, kMembership, &Scalar::ToInt) != Count(sets))
    return Invalid("needs a set of membership_values for each node that tests membership");
  for (int i = 0, set = 0; i < branches; ++i) {
    const int64_t mode = modes[i].ToInt();
    if (mode < 0 || mode > kMembership) return Invalid("has the unknown mode ", mode);
    TreeNode node = {false, features[i], thresholds[i].ToDouble(),
                     WithNan(mode == kMembership ? 0 : kModes[mode].true_outcomes, nan_is_true[i])};
    ASSIGN_OR_RETURN(node.if_true, locate(if_true[i].ToInt(), true_is_leaf[i].ToInt() != 0));
    ASSIGN_OR_RETURN(node.if_false, locate(if_false[i].ToInt(), false_is_leaf[i].ToInt() != 0));
    if (mode == kMembership) node = SearchAmong(sets[set++], node, forest);
    forest.nodes[i] = node;
  }
  return forest;
}

// In float64 if the input or the thresholds are.
absl::StatusOr<Tensor> Scores(const Node& n, const Forest& forest, Aggregate aggregate) {
  const bool is_double = n[0].dtype() == DType::kF64 || n.Has("nodes_values_as_tensor");
  ASSIGN_OR_RETURN(const Tensor x, ReadExamples(n, is_double ? DType::kF64 : DType::kF32));
  const ScalarFn fold = aggregate == Aggregate::kMin   ? ScalarFn::kMin
                        : aggregate == Aggregate::kMax ? ScalarFn::kMax
                                                       : ScalarFn::kAdd;
  ASSIGN_OR_RETURN(Tensor scores, Evaluate(forest, x, fold));
  if (aggregate == Aggregate::kAverage) scores = scores / Count(forest.roots);
  const std::vector<Scalar> bases = ReadList(n, "base_values");
  if (bases.empty()) return scores;
  if (Count(bases) != forest.targets)
    return Invalid("has ", Plural(bases.size(), "base value"), " for ", forest.targets, " targets");
  return scores + Table(n.composer(), x.dtype(), bases);
}

absl::Status TreeEnsemble(Node& n) {
  const int64_t aggregate = n.Int("aggregate_function", 1);
  const int64_t transform = n.Int("post_transform", 0);
  if (aggregate < 0 || aggregate > static_cast<int>(Aggregate::kMax))
    return Invalid("has the unknown aggregate_function ", aggregate);
  if (transform < 0 || transform > static_cast<int>(PostTransform::kProbit))
    return Invalid("has the unknown post_transform ", transform);
  ASSIGN_OR_RETURN(const Forest forest, ReadForestByPositions(n));
  ASSIGN_OR_RETURN(const Tensor scores, Scores(n, forest, static_cast<Aggregate>(aggregate)));
  return n.Give(Transformed(static_cast<PostTransform>(transform), scores));
}

absl::Status TreeEnsembleRegressor(Node& n) {
  constexpr Aggregate kByName[] = {Aggregate::kSum, Aggregate::kAverage, Aggregate::kMin,
                                   Aggregate::kMax};
  ASSIGN_OR_RETURN(const int name,
                   n.Choice("aggregate_function", {"SUM", "AVERAGE", "MIN", "MAX"}));
  ASSIGN_OR_RETURN(const PostTransform transform, ReadPostTransform(n));
  ASSIGN_OR_RETURN(const int64_t targets, n.Size("n_targets", 0, 1));
  ASSIGN_OR_RETURN(const Forest forest, ReadForestByIds(n, "target", targets));
  ASSIGN_OR_RETURN(const Tensor scores, Scores(n, forest, kByName[name]));
  return n.Give(Cast(Transformed(transform, scores), DType::kF32));
}

// Exporters write a classifier of two classes with votes only for class 0, and mean them for class
// 1: as its probability if they can be that, and else as a margin.
Tensor ScoresOfTwoClasses(const Node& n, PostTransform transform, Tensor votes) {
  const auto is_negative = [](const Scalar& weight) { return weight.ToDouble() < 0; };
  const bool is_probability = transform == PostTransform::kProbit ||
                              (transform == PostTransform::kNone &&
                               std::ranges::none_of(ReadList(n, "class_weights"), is_negative));
  return is_probability ? ops::Concat({1 - votes, votes}, 1) : BothClasses(votes);
}

absl::Status TreeEnsembleClassifier(Node& n) {
  ASSIGN_OR_RETURN(const PostTransform transform, ReadPostTransform(n));
  ASSIGN_OR_RETURN(const std::vector<int64_t> labels, ReadLabels(n, "classlabels_int64s"));
  const bool is_one_sided = labels.size() == 2 && std::ranges::count(n.Ints("class_ids"), 1) == 0;
  const bool has_one_score = is_one_sided && ReadList(n, "base_values").size() < 2;
  ASSIGN_OR_RETURN(const Forest forest,
                   ReadForestByIds(n, "class", has_one_score ? 1 : Count(labels)));
  ASSIGN_OR_RETURN(Tensor scores, Scores(n, forest, Aggregate::kSum));
  if (is_one_sided) scores = ScoresOfTwoClasses(n, transform, Narrow(scores, 1, 0, 1));
  return n.Give({TopLabels(labels, scores), Cast(Transformed(transform, scores), DType::kF32)});
}

constexpr OpRow kRows[] = {
    {"ai.onnx.ml::TreeEnsemble", TreeEnsemble, 1},
    {"ai.onnx.ml::TreeEnsembleClassifier", TreeEnsembleClassifier, 1},
    {"ai.onnx.ml::TreeEnsembleRegressor", TreeEnsembleRegressor, 1},
};

}  // namespace

OpFamily TreeOps() { return {"Tree ensembles", kRows}; }

}  // namespace limber::onnx
