#include "compiler/passes/origins.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"

namespace limber::passes {

bool AnyOrigin(const ir::Value* value, const ir::Value* start,
               absl::FunctionRef<bool(const ir::Value*, const ir::Value*)> visit,
               const Path& taken) {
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
      for (const bool truth : {false, true}) {
        const auto rules_out = [&](const Turn& turn) {
          return &*turn.branch == &*branch && turn.truth != truth;
        };
        if ((truth || !GuardedLoop(branch)) && std::ranges::none_of(taken, rules_out))
          pending.emplace_back(branch.side(truth).yields.values[slot], start);
      }
    } else if (visit(value, start)) {
      return true;
    }
  }
  return false;
}

}  // namespace limber::passes
