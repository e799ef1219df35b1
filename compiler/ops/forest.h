// Ensembles of decision trees. All examples walk all trees at once, a level in each iteration.

#ifndef LIMBER_COMPILER_OPS_FOREST_H_
#define LIMBER_COMPILER_OPS_FOREST_H_

#include <vector>

#include "absl/status/statusor.h"
#include "compiler/ops/tensor.h"

namespace limber::ops {

struct TreeNode {
  // How a feature compares with a threshold.
  enum Outcome : uint8_t { kLess = 1, kEqual = 2, kGreater = 4, kNan = 8 };
  struct Vote {
    int64_t target;
    double weight;
  };

  bool is_leaf = true;
  int64_t feature = 0;
  double threshold = 0;
  int true_outcomes = 0;
  int64_t if_true = 0, if_false = 0;  // Positions among the nodes.
  std::vector<Vote> votes = {};       // Of a leaf.
};

struct Forest {
  std::vector<TreeNode> nodes;
  std::vector<int64_t> roots;
  int64_t targets = 1;
};

// From float x[examples, features] to [examples, targets]: the votes of the leaves that are
// reached, folded with kAdd, kMin or kMax. A target without votes is 0.
//
// The positions of nodes are taken on trust, and all else is checked. The message of an error
// continues a sentence that starts with the op.
absl::StatusOr<Tensor> Evaluate(const Forest& forest, Tensor x, ScalarFn fold);

}  // namespace limber::ops

#endif  // LIMBER_COMPILER_OPS_FOREST_H_
