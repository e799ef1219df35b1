#include "compiler/emit/lifetimes.h"

#include "absl/container/flat_hash_set.h"
#include "ir/analysis.h"
#include "ir/ops.h"

namespace limber::emit {

Lifetimes::Lifetimes(const ir::Block& block, const ir::Values& inherited)
    : last_used(block.ops.size()), stillborn(block.ops.size()) {
  ir::Values incoming = inherited;
  incoming.insert(incoming.end(), block.params.values.begin(), block.params.values.end());
  // Walking backwards, a value's first appearance is its last use.
  absl::flat_hash_set<const ir::Value*> unseen(incoming.begin(), incoming.end());
  for (const ir::Op* op : block.ops) {
    // A memo keeps its results for the next time, and what is precomputed is a constant.
    if (!op->As<ir::MemoOp>() && !op->As<ir::UndefinedOp>() && !op->As<ir::PrecomputedOp>())
      unseen.insert(op->results.values.begin(), op->results.values.end());
  }
  const auto collect = [&](ir::Value* value, ir::Values& into) {
    if (unseen.erase(value) != 0) into.push_back(value);
  };
  for (ir::Value* value : block.yields.values) collect(value, yielded);
  for (int i = Count(block.ops) - 1; i >= 0; --i) {
    for (ir::Value* result : block.ops[i]->results.values) collect(result, stillborn[i]);
    ir::ForEachUsedValue(*block.ops[i], [&](ir::Value* value) { collect(value, last_used[i]); });
  }
  for (ir::Value* value : incoming) collect(value, unused);
}

}  // namespace limber::emit
