#include "compiler/passes/editing.h"

#include "compiler/fusion/fold.h"
#include "ir/analysis.h"

namespace limber::passes {
namespace {

void Rebuild(ir::Builder& builder, absl::FunctionRef<void(ir::Op&)> rebuild) {
  ir::ForEachBlock(builder.module(), [&](ir::Block& block) {
    ir::Builder::Scope* scope = builder.NewScope(nullptr, &block);
    for (ir::Op* op : std::exchange(block.ops, {})) {
      builder.set_scope(scope);
      builder.set_source(op->source);
      rebuild(*op);
    }
  });
}

}  // namespace

void RebuildBlocks(ir::Module& module, absl::FunctionRef<void(ir::Builder&, ir::Op&)> rebuild) {
  ir::Builder builder(&module, {.folder = fusion::FoldConstant});
  Rebuild(builder, [&](ir::Op& op) { rebuild(builder, op); });
}

void ReplaceOps(ir::Module& module,
                absl::FunctionRef<ops::Tensor(ops::Composer&, const ir::Op&)> replacement) {
  ops::Composer c(&module, {.folder = fusion::FoldConstant, .checks = false});
  Rebuild(c, [&](ir::Op& op) {
    const ops::Tensor built = replacement(c, op);
    // What cannot be built lies behind a check that is now known to fail.
    if (c.TakeFailure()) return Keep(c, {.kind = ir::OpKind::kUndefined}, op.results);
    built ? Redefine(c, op.result(), built.value()) : Keep(c, op);
  });
}

void Keep(ir::Builder& builder, ir::Op& op) { builder.scope()->block->ops.push_back(&op); }

void Keep(ir::Builder& builder, ir::Op op, ir::Bundle results) {
  Keep(builder, *builder.module().NewOp(std::move(op), std::move(results), builder.source()));
}

void Redefine(ir::Builder& builder, ir::Value* old, ir::Value* replacement) {
  Keep(builder, ir::ReshapeOp::Make(replacement), {{old}});
}

ir::Value* Rebuilt(ir::Builder& builder, ir::Value* value, const ir::Value* old,
                   ir::Value* replacement) {
  if (value == old) return replacement;
  if (value->MadeBy<ir::ConstantOp>()) return value;
  ir::Values operands = value->def->operands;
  for (ir::Value*& operand : operands) operand = Rebuilt(builder, operand, old, replacement);
  return builder.Copy(*value->def, operands).front();
}

void Redefine(ir::Builder& builder, const ir::Bundle& old, const ir::Bundle& replacement) {
  for (int i = 0; i < Count(old.dims); ++i)
    Keep(builder, ir::LetOp::Make(old.dims[i], replacement.dims[i]), {.dims = {old.dims[i]}});
  for (int i = 0; i < Count(old.values); ++i)
    Redefine(builder, old.values[i], replacement.values[i]);
}

ir::Bundle FreshLike(ir::Module& module, const ir::Bundle& like) {
  ir::Bundle fresh;
  for (const Dim& symbol : like.dims) fresh.dims.push_back(module.NewSymbolLike(symbol));
  for (const ir::Value* value : like.values)
    fresh.values.push_back(module.NewValue(Substituted(value->type, like.dims, fresh.dims)));
  return fresh;
}

ir::Bundle BuildLoop(ir::Builder& builder, const Dim& trip_count, const ir::Bundle& first,
                     const ir::Bundle& like,
                     absl::FunctionRef<Iteration(const Dim&, const ir::Bundle&)> body) {
  ir::Module& module = builder.module();
  ir::Builder::Scope* outer = builder.scope();
  const int source = builder.source();
  ir::Block* block = ir::LoopOp::NewBody(module, trip_count);
  const ir::Bundle current = FreshLike(module, like);
  ir::LoopOp::Bind(*block, current);
  builder.set_scope(builder.NewScope(outer, block));
  const Iteration iteration = body(ir::LoopOp::CounterOf(*block), current);
  ir::LoopOp::Yield(*block, iteration.continues, iteration.next);
  builder.set_scope(outer);
  builder.set_source(source);
  ir::Bundle last = FreshLike(module, like);
  Keep(builder, ir::LoopOp::Make(trip_count, 1, first, block), last);
  return last;
}

ir::Bundle TakeResults(ir::Module& module, ir::Op& op) {
  ir::Bundle old = std::exchange(op.results, {});
  ir::AddResults(op, FreshLike(module, old));
  return old;
}

ir::Block* BlockOf(ir::Module& module, std::vector<ir::Op*> ops) {
  ir::Block* block = module.NewBlock();
  block->yields = ops.back()->results;
  block->ops = std::move(ops);
  return block;
}

ir::Bundle BringOut(ir::Module& module, const Path& path, ir::Bundle inner,
                    const ir::Bundle& otherwise, const ir::Bundle& like) {
  for (auto turn = path.rbegin(); turn != path.rend(); ++turn) {
    turn->branch.side(turn->truth).yields.Append(inner);
    turn->branch.side(!turn->truth).yields.Append(otherwise);
    inner = FreshLike(module, like);
    ir::AddResults(*turn->branch, inner);
  }
  return inner;
}

ir::LoopOp GuardedLoop(ir::IfOp branch) {
  const std::vector<ir::Op*>& ops = branch.then_block().ops;
  const auto loop = ops.empty() ? ir::LoopOp() : ops.back()->As<ir::LoopOp>();
  return loop && branch.condition() == loop.is_entered() ? loop : ir::LoopOp();
}

}  // namespace limber::passes
