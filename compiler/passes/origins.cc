#include "compiler/passes/origins.h"

#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "compiler/passes/editing.h"

namespace limber::passes {

bool AnyOrigin(const ir::Value* value, const ir::Value* start,
               absl::FunctionRef<bool(const ir::Value*, const ir::Value*)> visit) {
  using Step = std::pair<const ir::Value*, const ir::Value*>;
  absl::flat_hash_set<Step> seen;
  for (std::vector<Step> pending = {{value, start}}; !pending.empty();) {
    std::tie(value, start) = pending.back();
    pending.pop_back();
    if (!seen.emplace(value, start).second) continue;
    if (const auto loop = value->MadeBy<ir::LoopOp>(); loop && value != start) {
      const ir::Carry<ir::Value*> carry = loop.value(ir::SlotOf(value));
      if (carry.first == start) pending.emplace_back(carry.next, carry.current);
    } else if (const auto branch = value->MadeBy<ir::IfOp>(); branch && value != start) {
      const int slot = ir::SlotOf(value);
      if (!GuardedLoop(branch))
        pending.emplace_back(branch.else_block().yields.values[slot], start);
      pending.emplace_back(branch.then_block().yields.values[slot], start);
    } else if (visit(value, start)) {
      return true;
    }
  }
  return false;
}

}  // namespace limber::passes
