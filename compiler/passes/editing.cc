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

ir::Bundle TakeResults(ir::Module& module, ir::Op& op) {
  ir::Bundle old = std::exchange(op.results, {});
  ir::Bundle fresh;
  for (const Dim& symbol : old.dims) fresh.dims.push_back(module.NewSymbolLike(symbol));
  for (const ir::Value* value : old.values)
    fresh.values.push_back(module.NewValue(Substituted(value->type, old.dims, fresh.dims)));
  ir::AddResults(op, fresh);
  return old;
}

ir::Block* BlockOf(ir::Module& module, std::vector<ir::Op*> ops) {
  ir::Block* block = module.NewBlock();
  block->yields = ops.back()->results;
  block->ops = std::move(ops);
  return block;
}

ir::LoopOp GuardedLoop(ir::IfOp branch) {
  const std::vector<ir::Op*>& ops = branch.then_block().ops;
  const auto loop = ops.empty() ? ir::LoopOp() : ops.back()->As<ir::LoopOp>();
  return loop && branch.condition() == loop.is_entered() ? loop : ir::LoopOp();
}

}  // namespace limber::passes
