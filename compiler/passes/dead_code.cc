// Removes the ops, branch results and loop carries that no output and no check depends on.

#include "compiler/passes/passes.h"
#include "ir/analysis.h"

namespace limber::passes {
namespace {

using ir::Block;
using ir::Op;

using ir::Value;

class DeadCode {
 public:
  void Run(Block& body) {
    Mark(body.yields);
    MarkOps(body);
    Sweep(body);
  }

 private:
  bool IsLive(const Value* value) const { return live_.Contains(value); }
  bool IsLive(const Dim& symbol) const { return live_.Contains(symbol.symbol()); }
  bool IsLive(const Op& op) const { return live_.ContainsAnyOf(op.results) || ir::HasEffect(op); }

  void Mark(const Dim& dim) {
    dim.ForEachSymbol([&](const Atom& symbol) {
      marks_ += !live_.Contains(symbol);
      live_.Add(symbol);
    });
  }

  void Mark(const Value* value) {
    if (IsLive(value)) return;
    ++marks_;
    live_.Add(value);
    for (const Dim& dim : value->dims()) Mark(dim);
  }

  void Mark(const ir::Bundle& bundle) {
    for (const Value* value : bundle.values) Mark(value);
    for (const Dim& dim : bundle.dims) Mark(dim);
  }

  void MarkOps(const Block& block) {
    for (auto op = block.ops.rbegin(); op != block.ops.rend(); ++op) {
      if (!IsLive(**op)) continue;
      if (const auto loop = (*op)->As<ir::LoopOp>()) {
        MarkLoop(loop);
        continue;
      }
      if ((*op)->regions.empty()) Mark((*op)->results);
      for (const Block* region : (*op)->regions) MarkRegion(**op, *region);
      Mark({(*op)->operands, (*op)->dims});
    }
  }

  void MarkRegion(const Op& op, const Block& region) {
    for (int i = 0; i < Count(op.results.values); ++i) {
      if (IsLive(op.results.values[i])) Mark(region.yields.values[i]);
    }
    for (int i = 0; i < Count(op.results.dims); ++i) {
      if (IsLive(op.results.dims[i])) Mark(region.yields.dims[i]);
    }
    MarkOps(region);
  }

  // A carry is live as a whole.
  template <typename T>
  void MarkIfUsed(const ir::Carry<T>& carry) {
    if (!IsLive(carry.current) && !IsLive(carry.last)) return;
    for (const T& stage : {carry.first, carry.current, carry.next, carry.last}) Mark(stage);
  }

  void MarkLoop(ir::LoopOp loop) {
    Mark({.dims = {loop.trip_count(), loop.condition(), loop.continues()}});
    for (int64_t before = -1; before != marks_;) {
      before = marks_;
      for (int slot = 0; slot < loop.num_values(); ++slot) MarkIfUsed(loop.value(slot));
      for (int slot = 0; slot < loop.num_integers(); ++slot) MarkIfUsed(loop.integer(slot));
      MarkOps(loop.body());
    }
  }

  void Sweep(Block& block) {
    std::erase_if(block.ops, [&](const Op* op) { return !IsLive(*op); });
    for (Op* op : block.ops) {
      if (!op->regions.empty()) SweepResults(*op);
      for (Block* region : op->regions) Sweep(*region);
    }
  }

  void SweepResults(Op& op) const {
    std::vector<bool> values;
    std::vector<bool> dims;
    for (const Value* result : op.results.values) values.push_back(IsLive(result));
    for (const Dim& result : op.results.dims) dims.push_back(IsLive(result));
    const auto loop = op.As<ir::LoopOp>();
    loop ? loop.KeepCarries(values, dims) : ir::KeepResults(op, values, dims);
  }

  ir::Definitions live_;
  int64_t marks_ = 0;
};

}  // namespace

void RemoveDeadOps(ir::Block& block) { DeadCode().Run(block); }

void RemoveDeadCode(ir::Module& module) {
  for (const ir::Function& function : module.functions) RemoveDeadOps(*function.body);
}

}  // namespace limber::passes
