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

// The innermost loop, the way from its body to here, and what is new in every iteration.
struct Place {
  ir::LoopOp loop;
  Path path = {};
  ir::Definitions changing = {};
};

// Whether an iteration that comes here may leave the tensor as it is, for a later one to find.
bool MayStay(const Place& place, const Value* value) {
  if (value->def != nullptr) return true;
  for (int slot = 0; slot < place.loop.num_values(); ++slot) {
    const ir::Carry<Value*> carry = place.loop.value(slot);
    if (carry.current == value) return AnyOrigin(carry.next, value, std::equal_to(), place.path);
  }
  return true;
}

// `place` is null outside loops.
void Memoize(ir::Module& module, ir::Block& block, Place* place) {
  for (Op*& op : block.ops) {
    if (const auto loop = op->As<ir::LoopOp>()) {
      Place inside = {loop};
      inside.changing.Add(ir::Bundle{.dims = loop.body().params.dims});
      Memoize(module, loop.body(), &inside);
    } else if (const auto branch = op->As<ir::IfOp>()) {
      for (const bool truth : {true, false}) {
        if (place != nullptr) place->path.push_back({branch, truth});
        Memoize(module, branch.side(truth), place);
        if (place != nullptr) place->path.pop_back();
      }
    } else if (const auto matmul = op->As<ir::MatMulOp>(); matmul && place) {
      const std::optional<ir::Bundle> keys = SteadyKeys(matmul, place->changing);
      if (keys && std::ranges::all_of(keys->values,
                                      [&](const Value* key) { return MayStay(*place, key); })) {
        const ir::Bundle results = TakeResults(module, *op);
        op = module.NewOp(ir::MemoOp::Make(*keys, BlockOf(module, {op})), results, op->source);
      }
    }
    if (place != nullptr) place->changing.Add(op->results);
  }
}

}  // namespace

void MemoizeProducts(ir::Module& module) {
  for (const ir::Function& function : module.functions) Memoize(module, *function.body, nullptr);
}

}  // namespace limber::passes
