// Lets two loops of one length that do not need each other, such as the directions of a
// bidirectional layer, run side by side. Threads then meet once, and not at every step.
//
//   a = loop {...}; x = f(a); y = g(); b = loop {... y ...}
//   =>   y = g(); a, b = pair { loop {...} } { loop {... y ...} }; x = f(a)
//
// For a GPU the two become one loop instead, in which both steps come before one barrier.
//
// It runs after fusion, where it can see what a step's kernels read.

#include <algorithm>

#include "compiler/passes/editing.h"
#include "compiler/passes/passes.h"
#include "ir/analysis.h"
#include "ir/core/dim_math.h"

namespace limber::passes {
namespace {

using ir::Block;
using ir::Op;

using ir::Value;

// Bounds the search, so that its time is linear in the block's length.
constexpr int kMaxOpsBetween = 64;

int64_t WeightBytesOfStep(ir::LoopOp loop) {
  int64_t bytes = 0;
  for (const Op* op : loop.body().ops) {
    const auto kernel = op->As<ir::KernelOp>();
    for (const Value* input : kernel ? kernel.inputs() : ir::Values()) {
      if (const auto constant = input->MadeBy<ir::ConstantOp>())
        bytes += std::ssize(constant.data());
    }
  }
  return bytes;
}

// A side borrows what it is given, so it would copy all of a tensor to add to it.
bool ExtendsOldTensor(ir::LoopOp loop) {
  for (int slot = 0; slot < loop.num_values(); ++slot) {
    const ir::Carry<Value*> carry = loop.value(slot);
    if (carry.current->dims() != carry.next->dims() && Product(carry.first->dims()) != 0)
      return true;
  }
  return false;
}

// The op itself, or the loop in the branch that hoisting put around it.
ir::LoopOp LoopOf(const Op& op) {
  return op.As<ir::IfOp>() ? GuardedLoop(ir::IfOp(op)) : op.As<ir::LoopOp>();
}

// The trip count, if the op is a suitable loop.
std::optional<Dim> LengthOf(Op& op, const TargetInfo& target) {
  const ir::LoopOp loop = LoopOf(op);
  if (!loop || !loop.is_counted() || ExtendsOldTensor(loop)) return std::nullopt;
  const int64_t bytes = WeightBytesOfStep(loop);
  if (!Range{bytes, bytes}.Within(target.paired_weight_bytes)) return std::nullopt;
  // Only tensors can pass between threads.
  ir::Bundle crossing = ir::CapturesOf({.params = {}, .ops = {&op}, .yields = {}});
  crossing.Append(op.results);
  const auto is_object = [](const Value* value) { return value->type.is_object; };
  return std::ranges::any_of(crossing.values, is_object) ? std::nullopt
                                                         : std::optional(loop.trip_count());
}

Op* MakePair(ir::Module& module, Op* first, Op* second) {
  ir::Bundle results = TakeResults(module, *first);
  results.Append(TakeResults(module, *second));
  Block* first_block = BlockOf(module, {first});
  return module.NewOp(ir::PairOp::Make(first_block, BlockOf(module, {second})), results,
                      first->source);
}

// A failure of the second could otherwise come before one of the first.
bool CanJoin(const Op& first, const Op& second) {
  return first.kind == second.kind && !ir::HasEffect(second);
}

// Moves all of the second into the first. The first's appends read what its step has just written,
// and so need a barrier, which is why they wait for the second's step.
Op* Join(ir::Module& module, Op* first, Op* second) {
  const ir::LoopOp loop = LoopOf(*first);
  const ir::LoopOp other = LoopOf(*second);
  std::vector<Op*>& ops = loop.body().ops;
  const auto is_work = [](const Op* op) {
    return !op->As<ir::AliasOp>() && !op->As<ir::AppendOp>();
  };
  std::vector<Op*> added = other.body().ops;
  added.insert(added.begin(), module.NewOp(ir::LetOp::Make(other.counter(), loop.counter())));
  ops.insert(std::find_if(ops.rbegin(), ops.rend(), is_work).base(), added.begin(), added.end());
  loop.AddCarries({other.first(), other.current(), other.next(), TakeResults(module, *other)});
  const auto branch = first->As<ir::IfOp>();
  if (!branch) return first;

  const ir::IfOp other_branch(*second);
  for (const bool truth : {true, false}) {
    Block& side = branch.side(truth);
    const Block& other_side = other_branch.side(truth);
    const int loops = truth ? 1 : 0;
    side.ops.insert(side.ops.end() - loops, other_side.ops.begin(), other_side.ops.end() - loops);
    side.yields.Append(other_side.yields);
  }
  ir::Bundle results = TakeResults(module, *first);
  results.Append(TakeResults(module, *second));
  return module.NewOp(*first, results, first->source);
}

// Pairs the op at `position` with a later one, if there is one to be had.
void PairFrom(ir::Module& module, const TargetInfo& target, std::vector<Op*>& ops, int position) {
  const std::optional<Dim> length = LengthOf(*ops[position], target);
  if (!length) return;
  ir::Definitions needs_first;
  needs_first.Add(ops[position]->results);
  std::vector<Op*> before;
  std::vector<Op*> after;
  for (int i = position + 1; i < std::min(Count(ops), position + kMaxOpsBetween); ++i) {
    Op* op = ops[i];
    const bool must_wait = needs_first.UsedBy(*op);
    if (!must_wait && LengthOf(*op, target) == length &&
        (!target.joins_paired_loops || CanJoin(*ops[position], *op))) {
      before.push_back((target.joins_paired_loops ? Join : MakePair)(module, ops[position], op));
      before.insert(before.end(), after.begin(), after.end());
      std::ranges::copy(before, ops.begin() + position);
      ops.erase(ops.begin() + i);
      return;
    }
    // What follows may rely on a check, and nothing that may never end can overtake a failure.
    if (ir::HasEffect(*op) && (must_wait || !ir::IsCheck(op->kind))) return;
    if (must_wait) needs_first.Add(op->results);
    (must_wait ? after : before).push_back(op);
  }
}

// Not within loops, where waking a thread could cost more than the pair takes.
void PairWithin(ir::Module& module, const TargetInfo& target, Block& block) {
  for (int i = 0; i < Count(block.ops); ++i) {
    PairFrom(module, target, block.ops, i);
    if (!block.ops[i]->As<ir::IfOp>()) continue;
    for (Block* region : block.ops[i]->regions) PairWithin(module, target, *region);
  }
}

}  // namespace

void PairLoops(ir::Module& module, const Options& options) {
  PairWithin(module, options.target, module.entry());
}

}  // namespace limber::passes
