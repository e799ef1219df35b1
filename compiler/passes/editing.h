// For passes that change blocks in place. Values have no lists of uses, so a pass replaces a value
// by giving it a new definition.

#ifndef LIMBER_COMPILER_PASSES_EDITING_H_
#define LIMBER_COMPILER_PASSES_EDITING_H_

#include "absl/functional/function_ref.h"
#include "compiler/ops/tensor.h"

namespace limber::passes {

// Empties each block, innermost first, and calls `rebuild` for each op that it held, with a builder
// at the block's end. `rebuild` puts the op back with Keep, or builds something in its place.
void RebuildBlocks(ir::Module& module, absl::FunctionRef<void(ir::Builder&, ir::Op&)> rebuild);

// Replaces each tensor op for which `replacement` builds one. It has the same elements, but may
// have another shape. The op's checks have been made, so those of what it builds are left out.
void ReplaceOps(ir::Module& module,
                absl::FunctionRef<ops::Tensor(ops::Composer&, const ir::Op&)> replacement);

// The same for the ops of one kind.
template <typename Handle>
void ReplaceEach(ir::Module& module,
                 absl::FunctionRef<ops::Tensor(ops::Composer&, Handle)> replacement) {
  ReplaceOps(module, [&](ops::Composer& c, const ir::Op& op) {
    return op.kind == Handle::kKind ? replacement(c, Handle(op)) : ops::Tensor();
  });
}

void Keep(ir::Builder& builder, ir::Op& op);
// Adds a new op that defines `results`, which may be those of the op that it replaces.
void Keep(ir::Builder& builder, ir::Op op, ir::Bundle results);

// Defines `old` as the same elements as `replacement`. Simplify later removes the step.
void Redefine(ir::Builder& builder, ir::Value* old, ir::Value* replacement);

// The same for tensors and symbols.
void Redefine(ir::Builder& builder, const ir::Bundle& old, const ir::Bundle& replacement);

// Builds a loop that carries `first`. Its carries have the types of `like`, whose dims are the
// symbols that stand for the carried integers in those. `body` gets the counter and the carries.
struct Iteration {
  ir::Bundle next;
  Dim continues = 1;
};
ir::Bundle BuildLoop(ir::Builder& builder, const Dim& trip_count, const ir::Bundle& first,
                     const ir::Bundle& like,
                     absl::FunctionRef<Iteration(const Dim&, const ir::Bundle&)> body);

// New symbols and values like these, for an op or a block to define.
ir::Bundle FreshLike(ir::Module& module, const ir::Bundle& like);

// Builds `value`, which is made from `old` and constants alone, from `replacement` instead.
ir::Value* Rebuilt(ir::Builder& builder, ir::Value* value, const ir::Value* old,
                   ir::Value* replacement);

// Gives the op new results, and returns the old ones for an op around it to define.
ir::Bundle TakeResults(ir::Module& module, ir::Op& op);

// A block of these ops, which yields the results of the last.
ir::Block* BlockOf(ir::Module& module, std::vector<ir::Op*> ops);

// The way from a loop's body into one side of an `if`.
struct Turn {
  ir::IfOp branch;
  bool truth;
};
using Path = std::vector<Turn>;

// Brings `inner`, from the end of the path, out through its branches. It is `otherwise` where they
// go another way. The results are like `like`.
ir::Bundle BringOut(ir::Module& module, const Path& path, ir::Bundle inner,
                    const ir::Bundle& otherwise, const ir::Bundle& like);

// The loop that an `if` runs last, if it is the branch that hoisting puts around one.
ir::LoopOp GuardedLoop(ir::IfOp branch);

}  // namespace limber::passes

#endif  // LIMBER_COMPILER_PASSES_EDITING_H_
