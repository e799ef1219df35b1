// Makes each check's message name the iteration of each loop around it. From then on, loops can be
// split and reordered, and a message still speaks of the model's own.

#include "compiler/passes/passes.h"
#include "ir/core/message.h"
#include "ir/ops.h"

namespace limber::passes {
namespace {

void Cite(const ir::Module& module, const ir::Block& block, std::vector<ir::LoopOp>& loops) {
  for (ir::Op* op : block.ops) {
    if (ir::IsCheck(op->kind)) {
      for (auto loop = loops.rbegin(); loop != loops.rend(); ++loop) {
        const std::string& source = module.sources[(*loop)->source];
        ir::AddToMessage(*op, Message::Of("\n  in iteration ", loop->counter(), " of ",
                                          source.empty() ? "a loop" : source));
      }
    }
    const auto loop = op->As<ir::LoopOp>();
    if (loop) loops.push_back(loop);
    for (const ir::Block* region : op->regions) Cite(module, *region, loops);
    if (loop) loops.pop_back();
  }
}

}  // namespace

void CiteIterations(ir::Module& module) {
  std::vector<ir::LoopOp> loops;
  for (const ir::Function& function : module.functions) Cite(module, *function.body, loops);
}

}  // namespace limber::passes
