#include "kernels/cpu/map_cost.h"

#include "support/arithmetic.h"

namespace limber::kernels::cpu {

MapCost::MapCost(const Kernel& kernel) {
  constexpr int kCostOfCostlyFunction = 12;
  const std::vector<VariableSet> free = FreeVariables(kernel);
  for (int n = 0; n < Count(kernel.nodes); ++n) {
    const Node& node = kernel.nodes[n];
    per_point +=
        node.kind == NodeKind::kApply && InfoOf(node.fn).is_costly ? kCostOfCostlyFunction : 1;
    if (node.kind != NodeKind::kReduce) continue;
    const bool for_each_point = free[n] >> (kernel.rank - 1) & 1;
    if (for_each_point && node.variables.size() > point_loops.size()) point_loops = node.variables;
    reduces_rows |= !for_each_point;
  }
}

}  // namespace limber::kernels::cpu
