// Splits a loop where a comparison of its counter flips, if more products can then be batched in
// the first part. While a generator reads its prompt, the tokens depend on no carry:
//
//   loop t < n {                           loop t < p { y = f(prompt[t]) }
//     y = f(t < p ? prompt[t] : y)   =>    loop p <= t < n { y = f(t < p ? prompt[t] : y) }
//   }
//
// distribute.cc and batch.cc then make a prefill of the first part.

#include "compiler/passes/copier.h"
#include "compiler/passes/editing.h"
#include "compiler/passes/loop_stages.h"
#include "compiler/passes/passes.h"
#include "ir/analysis.h"
#include "ir/core/dim_math.h"

namespace limber::passes {
namespace {

using ir::Bundle;
using ir::Op;
using ir::Value;

constexpr int kMaxFlipsTried = 4;
// Sums of integers this small cannot wrap, and no loop runs so long.
constexpr int64_t kModest = int64_t{1} << 60;

// A comparison of the counter that is `early` until iteration `at`, and the opposite from then on.
struct Flip {
  Dim comparison;
  bool early;
  Dim at;
};

std::optional<Flip> AsFlip(const AtomPtr& atom, const Dim& counter,
                           const ir::Definitions& varying) {
  if (atom->kind != AtomKind::kLess) return std::nullopt;
  const bool is_on_left = atom->operands.front().Uses(counter);
  const Dim& moving = is_on_left ? atom->operands.front() : atom->operands.back();
  const Dim& bound = is_on_left ? atom->operands.back() : atom->operands.front();
  const Dim offset = moving.Substitute(counter, 0);
  const bool rises = moving == offset + counter;
  if ((!rises && moving != offset - counter) || varying.UsedBy({offset, bound}) ||
      !offset.range().Within({-kModest, kModest}))
    return std::nullopt;
  const Dim distance = (Clamp(bound, -2 * kModest, 2 * kModest) - offset) * (rises ? 1 : -1);
  const bool early = rises == is_on_left;
  return Flip{Dim(atom), early, early ? distance : distance + 1};
}

void FindFlips(const Dim& dim, ir::LoopOp loop, const ir::Definitions& varying,
               std::vector<Flip>& flips) {
  for (const Term& term : dim.terms()) {
    for (const AtomPtr& atom : term.factors) {
      const std::optional<Flip> flip = AsFlip(atom, loop.counter(), varying);
      if (flip && std::ranges::count(flips, flip->comparison, &Flip::comparison) == 0)
        flips.push_back(*flip);
      for (const Dim& operand : atom->operands) FindFlips(operand, loop, varying, flips);
    }
  }
}

// The loop's body with other bounds and first values. It lies in no block, and is only to be
// copied.
ir::LoopOp Stretch(ir::Module& module, ir::LoopOp loop, const Dim& trip_count, const Dim& condition,
                   const Bundle& first, const Bundle& results) {
  return ir::LoopOp(*module.NewOp(ir::LoopOp::Make(trip_count, condition, first, &loop.body()),
                                  results, loop->source));
}

// Builds the first `length` iterations in a block of their own, which yields the carries.
ir::Block* BuildPrefix(ir::Builder& builder, ir::LoopOp loop, const Dim& length,
                       const std::vector<Flip>& flips) {
  ir::Module& module = builder.module();
  Bundle results = FreshLike(module, loop.current());
  for (Value* value : results.values)
    value->type = Substituted(value->type, {loop.counter()}, {length});
  ir::Block* block = BlockOf(module, {&*Stretch(module, loop, length, 1, loop.first(), results)});
  // One copy finds the carries that no longer change, and the next what follows from that.
  for (int round = 0; round < 3; ++round) {
    ir::Builder scratch(&module, builder.options());
    scratch.set_scope(scratch.NewScope(nullptr));
    Copier copier(scratch);
    for (const Flip& flip : flips) copier.Decide(flip.comparison, flip.early);
    scratch.scope()->block->yields = copier.CopyBody(*block);
    block = scratch.scope()->block;
    RemoveDeadOps(*block);
  }
  return block;
}

int CountBatchedProducts(ir::Module& module, ir::LoopOp loop) {
  const std::optional<LoopStages> stages = LoopStages::Of(module, loop);
  return stages ? Count(stages->products) : 0;
}

bool IsRead(const ir::Block& body, const Value* value) {
  bool is_read = std::ranges::count(body.yields.values, value) > 0;
  for (const Op* op : body.ops)
    ir::ForEachUsedValue(*op, [&](const Value* used) { is_read |= used == value; });
  return is_read;
}

// Gives false, and builds nothing, unless the first part has more to batch than the whole.
bool Split(ir::Builder& builder, ir::LoopOp loop, const std::vector<Flip>& flips) {
  ir::Module& module = builder.module();
  // The last iteration is left to the second part, which then sets the carries that none reads.
  Dim end = Max(loop.trip_count(), 1) - 1;
  for (const Flip& flip : flips) end = Min(end, flip.at);
  end = loop.condition() * Max(end, 0);
  const Dim length = module.NewSymbol({0, std::max<int64_t>(end.range().max, 0)});
  const ir::Block* prefix = BuildPrefix(builder, loop, length, flips);
  const int before = CountBatchedProducts(module, loop);
  if (std::ranges::none_of(prefix->ops, [&](const Op* op) {
        return op->As<ir::LoopOp>() && CountBatchedProducts(module, ir::LoopOp(*op)) > before;
      }))
    return false;

  Keep(builder, ir::LetOp::Make(length, end), {.dims = {length}});
  for (Op* op : prefix->ops) Keep(builder, *op);
  Bundle middle = prefix->yields;
  for (int slot = 0; slot < loop.num_values(); ++slot) {
    const ir::Carry<Value*> carry = loop.value(slot);
    if (!IsRead(loop.body(), carry.current) && carry.first->type == middle.values[slot]->type)
      middle.values[slot] = carry.first;
  }
  const ir::LoopOp rest = Stretch(module, loop, loop.trip_count() - length, loop.condition(),
                                  middle, FreshLike(module, loop->results));
  Copier copier(builder);
  copier.CopyLoop(rest, length);
  Redefine(builder, loop->results, copier.New(rest->results));
  return true;
}

bool TrySplits(ir::Builder& builder, ir::LoopOp loop) {
  const ir::Block& body = loop.body();
  const auto multiplies = [](const Op* op) { return static_cast<bool>(op->As<ir::MatMulOp>()); };
  const auto is_object = [](const Value* value) { return value->type.is_object; };
  if (std::ranges::none_of(body.ops, multiplies) ||
      std::ranges::any_of(body.params.values, is_object))
    return false;
  const ir::Definitions varying(body);
  std::vector<Flip> exits;
  FindFlips(loop.continues(), loop, varying, exits);
  std::vector<Flip> choices;
  for (const Op* op : body.ops) {
    if (!op->As<ir::IfOp>() && !op->As<ir::FromDimsOp>()) continue;
    for (const Dim& dim : op->dims) FindFlips(dim, loop, varying, choices);
  }
  for (int i = 0; i < std::min(Count(choices), kMaxFlipsTried); ++i) {
    std::vector<Flip> flips = exits;
    flips.push_back(choices[i]);
    if (Split(builder, loop, flips)) return true;
  }
  return false;
}

}  // namespace

void SplitRanges(ir::Module& module) {
  RebuildBlocks(module, [](ir::Builder& builder, Op& op) {
    const auto loop = op.As<ir::LoopOp>();
    if (!loop || !TrySplits(builder, loop)) Keep(builder, op);
  });
}

}  // namespace limber::passes
