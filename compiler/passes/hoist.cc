// Moves what is the same in every iteration out of its loop. The first iteration would have run
// it, checks included, so it goes under the condition that there is one:
//
//   loop (n) { check(a); y = f(w); ... }   =>   if (n > 0) { check(a); y = f(w); loop (n) { ... } }
//
// Work under a branch stays there, since it may never be wanted; memoize.cc sees to that.

#include "compiler/passes/editing.h"
#include "compiler/passes/passes.h"
#include "ir/analysis.h"

namespace limber::passes {
namespace {

using ir::LoopOp;
using ir::Op;

// Takes the invariant ops out of the body, in order.
std::vector<Op*> TakeInvariants(LoopOp loop) {
  ir::Definitions varying;
  varying.Add(loop.body().params);
  std::vector<Op*> hoisted;
  bool effect_stays = false;
  // Set when an invariant check stays behind, because what follows may rely on it.
  bool blocked = false;
  std::erase_if(loop.body().ops, [&](Op* op) {
    const auto check = op->As<ir::CheckOp>();
    const bool is_invariant_check = check && !varying.UsedBy(check.condition());
    if (is_invariant_check && !blocked) {
      // It fails in the first iteration if at all, so its message may speak of that.
      for (Dim& blank : check.blanks()) blank = loop.InFirstIteration(blank);
    }
    // Something that may never end must not overtake a failure.
    const bool may_overtake = ir::IsCheck(op->kind) || !effect_stays || !ir::HasEffect(*op);
    if (!blocked && may_overtake && !varying.UsedBy(*op)) {
      hoisted.push_back(op);
      return true;
    }
    blocked |= is_invariant_check;
    effect_stays |= ir::HasEffect(*op);
    varying.Add(op->results);
    return false;
  });
  return hoisted;
}

void HoistFrom(ir::Builder& builder, LoopOp loop) {
  ir::Module& module = builder.module();
  std::vector<Op*> ops = TakeInvariants(loop);
  ops.push_back(&*loop);
  if (ops.size() == 1 || loop.is_entered() == 1) {
    for (Op* op : ops) Keep(builder, *op);
    return;
  }
  const ir::Bundle results = TakeResults(module, *loop);
  ir::Block* skip = module.NewBlock();
  skip->yields = loop.first();
  Keep(builder, ir::IfOp::Make(loop.is_entered(), BlockOf(module, std::move(ops)), skip), results);
}

}  // namespace

void HoistInvariants(ir::Module& module) {
  RebuildBlocks(module, [](ir::Builder& builder, Op& op) {
    op.As<LoopOp>() ? HoistFrom(builder, LoopOp(op)) : Keep(builder, op);
  });
}

}  // namespace limber::passes
