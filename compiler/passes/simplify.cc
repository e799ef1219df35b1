// Builds every function again, so that the builder's folding, algebra and sharing see what earlier
// passes have learned. On the way it resolves control flow: it inlines decided branches and loops
// of no or one iteration, drops carries that never change, and writes a carried integer that steps
// evenly as a formula of the loop's counter.

#include "compiler/fusion/fold.h"
#include "compiler/passes/copier.h"
#include "compiler/passes/passes.h"

namespace limber::passes {

void Simplify(ir::Module& module) {
  ir::Builder builder(&module, {.folder = fusion::FoldConstant});
  Copier copier(builder);
  for (ir::Function& function : module.functions) {
    builder.set_scope(builder.NewScope(nullptr));
    ir::Block* body = builder.scope()->block;
    body->params = copier.BindFresh(function.body->params);
    body->yields = copier.CopyBody(*function.body);
    function.body = body;
  }
  RemoveDeadCode(module);
}

}  // namespace limber::passes
