// Keeps a loop from multiplying the same operands again. It finds the matmuls of carries that some
// paths through the loop leave as they are, such as a transducer's state on a blank, and those of
// invariants that lie under a branch, where hoisting leaves them. Each goes into a memo, which
// holds on to its operands and runs only when they are other objects than the last time.

#include <functional>

#include "compiler/passes/editing.h"
#include "compiler/passes/origins.h"
#include "compiler/passes/passes.h"
#include "ir/analysis.h"
#include "ir/core/dim_math.h"

namespace limber::passes {
namespace {

using ir::Op;
using ir::Value;

void AddSymbols(const Dims& from, Dims& to) {
  for (const Dim& dim : from) {
    dim.ForEachSymbol([&](const Atom& atom) {
      const Dim symbol(std::make_shared<const Atom>(atom));
      if (atom.id >= 0 && std::ranges::find(to, symbol) == to.end()) to.push_back(symbol);
    });
  }
}

// All that the product depends on, unless some of that is new in every iteration.
std::optional<ir::Bundle> SteadyKeys(ir::MatMulOp matmul, const ir::Definitions& changing) {
  ir::Bundle keys;
  for (Value* operand : {matmul.lhs(), matmul.rhs()}) {
    if (ir::IsConstant(operand)) continue;
    // Holding a large tensor for the sake of a part would make updates of it copy.
    Value* base = ir::BaseOf(operand);
    if (changing.Contains(base) || Product(base->dims()) != Product(operand->dims()))
      return std::nullopt;
    keys.values.push_back(base);
    AddSymbols(base->dims(), keys.dims);
    while (const auto view = operand->MadeBy<ir::ViewOp>()) {
      AddSymbols(operand->dims(), keys.dims);
      AddSymbols(view.coordinates(), keys.dims);
      operand = view.source();
    }
  }
  return changing.UsedBy(keys.dims) ? std::nullopt : std::optional(keys);
}

// The parameters of the body that no path leaves as they are.
ir::Definitions AlwaysNew(ir::LoopOp loop) {
  ir::Definitions changing;
  changing.Add(ir::Bundle{.dims = loop.body().params.dims});
  for (int slot = 0; slot < loop.num_values(); ++slot) {
    const ir::Carry<Value*> carry = loop.value(slot);
    if (!AnyOrigin(carry.next, carry.current, std::equal_to())) changing.Add(carry.current);
  }
  return changing;
}

// `changing` holds what is new in every iteration of the innermost loop, or is null outside loops.
void Memoize(ir::Module& module, ir::Block& block, ir::Definitions* changing) {
  for (Op*& op : block.ops) {
    if (const auto loop = op->As<ir::LoopOp>()) {
      ir::Definitions inside = AlwaysNew(loop);
      Memoize(module, loop.body(), &inside);
    } else if (const auto branch = op->As<ir::IfOp>()) {
      Memoize(module, branch.then_block(), changing);
      Memoize(module, branch.else_block(), changing);
    } else if (const auto matmul = op->As<ir::MatMulOp>(); matmul && changing) {
      if (const std::optional<ir::Bundle> keys = SteadyKeys(matmul, *changing)) {
        const ir::Bundle results = TakeResults(module, *op);
        op = module.NewOp(ir::MemoOp::Make(*keys, BlockOf(module, {op})), results, op->source);
      }
    }
    if (changing != nullptr) changing->Add(op->results);
  }
}

}  // namespace

void MemoizeProducts(ir::Module& module) {
  for (const ir::Function& function : module.functions) Memoize(module, *function.body, nullptr);
}

}  // namespace limber::passes
