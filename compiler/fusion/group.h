#ifndef LIMBER_COMPILER_FUSION_GROUP_H_
#define LIMBER_COMPILER_FUSION_GROUP_H_

#include <vector>

#include "compiler/fusion/position.h"

namespace limber::fusion {

// The ops of one kernel: a root, and all that is inlined into it.
struct Group {
  // The shape that the kernel walks: the root's result, a scatter's updates, a concat's piece, or
  // the scores of a mix.
  const Dims& Domain() const {
    if (const auto concat = root->As<ir::ConcatOp>()) return concat.pieces()[piece]->dims();
    if (const auto scatter = root->As<ir::ScatterOp>()) return scatter.updates()->dims();
    if (const auto mix = root->As<ir::MixOp>()) return mix.scores()->dims();
    return root->result()->dims();
  }

  // The axes of the domain that get a loop, outermost first. The last is the columns.
  std::vector<int> NaturalLoopOrder() const {
    std::vector<int> axes;
    for (int axis = 0; axis < Count(Domain()); ++axis) {
      const bool is_columns_of_product =
          (root->As<ir::MatMulOp>() || root->As<ir::MixOp>()) && axis + 1 == Count(Domain());
      if (Domain()[axis] != 1 || is_columns_of_product) axes.push_back(axis);
    }
    return axes;
  }

  // Makes a variable for each loop, in order, and gives the point of the domain that they are at.
  Position Enter(IndexSpace& space) const {
    Position at = {Dims(Domain().size())};
    for (const int axis : loop_order) at.coordinates[axis] = space.NewVariable(Domain()[axis]);
    return at;
  }

  const ir::Op* root;
  int piece = 0;  // A concat takes a kernel for each operand.
  std::vector<int> loop_order = NaturalLoopOrder();
  // Values with the domain's shape that are needed in memory too.
  ir::Values side_outputs = {};
};

}  // namespace limber::fusion

#endif  // LIMBER_COMPILER_FUSION_GROUP_H_
