// Builds every function again, so that the builder's folding, algebra and sharing see what earlier
// passes have learned. On the way it resolves control flow: it inlines decided branches and loops
// of no or one iteration, drops carries that never change, and writes a carried integer that steps
// evenly as a formula of the loop's counter.

#include "compiler/passes/simplify.h"

#include <algorithm>

#include "compiler/fusion/fold.h"
#include "compiler/passes/editing.h"
#include "compiler/passes/passes.h"
#include "ir/analysis.h"
#include "ir/core/dim_math.h"

namespace limber::passes {
namespace {

using ir::Block;
using ir::Bundle;
using ir::Op;

using ir::Value;

class Simplifier {
 public:
  explicit Simplifier(ir::Module& module)
      : module_(module), builder_(&module, {.folder = fusion::FoldConstant}) {}

  void Run() {
    for (ir::Function& function : module_.functions) {
      builder_.set_scope(builder_.NewScope(nullptr));
      Block* body = builder_.scope()->block;
      body->params.dims = FreshSymbols(function.body->params.dims);
      body->params.values = FreshValues(function.body->params.values);
      body->yields = CopyBody(*function.body);
      function.body = body;
    }
  }

  Block* CopyAssuming(const Block& block, const ir::Values& outer, const Dims& symbols,
                      const Dims& values) {
    builder_.set_scope(builder_.NewScope(nullptr));
    for (int i = 0; i < Count(symbols); ++i) Bind(symbols[i], values[i]);
    for (Value* value : outer) Bind(value, value);
    builder_.scope()->block->yields = CopyBody(block);
    return builder_.scope()->block;
  }

 private:
  Dim New(const Dim& dim) const {
    if (dim.is_constant()) return dim;
    const auto [entry, is_new] = dims_.try_emplace(dim);
    if (!is_new) return entry->second;
    return entry->second = dim.Substitute([&](const Atom& symbol) {
      const auto found = symbols_.find(symbol.id);
      return found == symbols_.end() ? std::nullopt : std::optional(found->second);
    });
  }

  Dims New(const Dims& dims) const {
    Dims result;
    for (const Dim& dim : dims) result.push_back(New(dim));
    return result;
  }

  ir::Type New(const ir::Type& type) const { return {type.dtype, New(type.dims), type.is_object}; }

  Value* New(Value* value) {
    Value*& copy = values_[value];
    if (copy == nullptr)
      copy = builder_.Constant(value->type, value->MadeBy<ir::ConstantOp>().data());
    return copy;
  }

  Bundle New(const Bundle& bundle) {
    Bundle result = {.dims = New(bundle.dims)};
    for (Value* value : bundle.values) result.values.push_back(New(value));
    return result;
  }

  std::vector<ir::Type> NewTypes(const ir::Values& values) const {
    std::vector<ir::Type> types;
    for (const Value* value : values) types.push_back(New(value->type));
    return types;
  }

  void Bind(const Dim& symbol, const Dim& value) {
    const auto [entry, is_new] = symbols_.try_emplace(symbol.symbol().id, value);
    if (!is_new && std::exchange(entry->second, value) != value) dims_.clear();
  }

  // A join may spell an extent differently from what flows into it, hence the reshape.
  void Bind(const Value* old, Value* value) {
    values_[old] = builder_.Reshape(value, New(old->dims()));
  }

  void Bind(const Bundle& old, const Bundle& bundle) {
    for (int i = 0; i < Count(old.dims); ++i) Bind(old.dims[i], bundle.dims[i]);
    for (int i = 0; i < Count(old.values); ++i) Bind(old.values[i], bundle.values[i]);
  }

  Dims FreshSymbols(const Dims& old) {
    Dims fresh;
    for (const Dim& symbol : old) Bind(symbol, fresh.emplace_back(module_.NewSymbolLike(symbol)));
    return fresh;
  }

  ir::Values FreshValues(const ir::Values& old) {
    ir::Values fresh;
    for (const Value* value : old)
      fresh.push_back(values_[value] = module_.NewValue(New(value->type)));
    return fresh;
  }

  // Copies the ops to the current scope, and gives what the block yields.
  Bundle CopyBody(const Block& block) {
    bool has_failed = false;
    for (const Op* op : block.ops) {
      builder_.set_source(op->source);
      if (has_failed) {
        Skip(*op);
      } else if (const auto loop = op->As<ir::LoopOp>()) {
        CopyLoop(loop);
      } else if (const auto branch = op->As<ir::IfOp>()) {
        CopyIf(branch);
      } else {
        const auto check = op->As<ir::CheckOp>();
        has_failed = check && New(check.condition()) == 0;
        CopyOp(*op);
      }
    }
    return New(block.yields);
  }

  // Nothing after a check that always fails can run, and it may not even make sense.
  void Skip(const Op& op) {
    for (const Dim& symbol : op.results.dims) Bind(symbol, 0);
    for (const Value* result : op.results.values)
      values_[result] = builder_.Undefined(New(result->type));
  }

  Block* CopyRegion(const Block& region, const Dim& assumption) {
    ir::Builder::Scope* outer = builder_.scope();
    builder_.set_scope(builder_.NewScope(outer));
    builder_.Assume(assumption);
    Block* block = builder_.scope()->block;
    block->yields = CopyBody(region);
    builder_.set_scope(outer);
    return block;
  }

  Bundle Create(const Op& op, std::vector<Block*> regions) {
    Bundle operands = New(Bundle{op.operands, op.dims});
    builder_.set_source(op.source);
    return builder_.Create({op.kind,
                            std::move(operands.values),
                            std::move(operands.dims),
                            op.attrs,
                            std::move(regions),
                            {.dims = New(op.results.dims)}},
                           NewTypes(op.results.values));
  }

  void CopyOp(const Op& op) {
    // An expression that has shrunk may no longer need its symbol, which would hide its parts.
    if (const auto let = op.As<ir::LetOp>();
        let && New(let.value()).complexity() < let.value().complexity())
      return Bind(let.symbol(), builder_.Abbreviate(New(let.value())));
    std::vector<Block*> regions;
    for (const Block* region : op.regions) regions.push_back(CopyRegion(*region, 1));
    FreshSymbols(op.results.dims);
    Bind(op.results, Create(op, std::move(regions)));
  }

  void CopyIf(ir::IfOp branch) {
    const Op& op = *branch;
    const Dim condition = builder_.Decide(New(branch.condition()));
    if (condition.is_constant()) return Bind(op.results, CopyBody(branch.side(condition != 0)));
    Block* then_block = CopyRegion(branch.then_block(), condition);
    Block* else_block = CopyRegion(branch.else_block(), Not(condition));
    FreshSymbols(op.results.dims);
    Bundle results = Create(op, {then_block, else_block});
    // What is the same either way was made outside, and need not pass through.
    for (int i = 0; i < Count(results.dims); ++i) {
      if (then_block->yields.dims[i] == else_block->yields.dims[i])
        results.dims[i] = then_block->yields.dims[i];
    }
    for (int i = 0; i < Count(results.values); ++i) {
      if (then_block->yields.values[i] == else_block->yields.values[i])
        results.values[i] = then_block->yields.values[i];
    }
    Bind(op.results, results);
  }

  void CopyLoop(ir::LoopOp loop) {
    const Dim trip_count = New(loop.trip_count());
    const Dim entered = builder_.Decide(New(loop.is_entered()));
    const Bundle first = New(loop.first());
    if (entered == 0) return Bind(loop->results, first);
    if (entered == 1 && trip_count == 1) {
      Bind(loop.counter(), 0);
      Bind(loop.current(), first);
      CopyBody(loop.body());
      return Bind(loop->results, New(loop.next()));
    }

    const ir::Definitions in_body(loop.body());
    std::vector<std::optional<Dim>> steps;
    for (int slot = 0; slot < loop.num_integers(); ++slot) {
      const std::optional<Dim> step = ir::InductionStep(loop.integer(slot), in_body);
      steps.push_back(step ? std::optional(New(*step)) : std::nullopt);
    }
    Block* body = CopyLoopBody(loop, first, steps, trip_count);
    FreshSymbols(loop->results.dims);
    Bundle results = Create(*loop, {body});
    for (int slot = 0; slot < loop.num_integers(); ++slot) {
      if (steps[slot] == 0 || (steps[slot] && loop.is_counted()))
        results.dims[slot] = first.dims[slot] + *steps[slot] * Max(trip_count, 0);
    }
    for (int slot = 0; slot < loop.num_values(); ++slot) {
      if (loop.value(slot).next == loop.value(slot).current)
        results.values[slot] = first.values[slot];
    }
    Bind(loop->results, results);
  }

  Block* CopyLoopBody(ir::LoopOp loop, const Bundle& first,
                      const std::vector<std::optional<Dim>>& steps, const Dim& trip_count) {
    ir::Builder::Scope* outer = builder_.scope();
    Block* body = ir::LoopOp::NewBody(module_, trip_count);
    builder_.set_scope(builder_.NewScope(outer, body));
    const Dim counter = ir::LoopOp::CounterOf(*body);
    Bind(loop.counter(), counter);
    Bundle current = {.dims = FreshSymbols(loop.current().dims)};
    for (int slot = 0; slot < loop.num_integers(); ++slot) {
      if (steps[slot]) Bind(loop.integer(slot).current, first.dims[slot] + *steps[slot] * counter);
    }
    current.values = FreshValues(loop.current().values);
    for (int slot = 0; slot < loop.num_values(); ++slot) {
      const ir::Carry<Value*> carry = loop.value(slot);
      if (carry.next == carry.current) Bind(carry.current, first.values[slot]);
    }
    ir::LoopOp::Bind(*body, current);
    body->yields = CopyBody(loop.body());
    builder_.set_scope(outer);
    return body;
  }

  ir::Module& module_;
  ir::Builder builder_;
  absl::flat_hash_map<const Value*, Value*> values_;
  absl::flat_hash_map<int, Dim> symbols_;
  mutable absl::flat_hash_map<Dim, Dim> dims_;  // What New has made of them under these symbols.
};

}  // namespace

Block* CopyAssuming(ir::Module& module, const Block& block, const ir::Values& outer,
                    const Dims& symbols, const Dims& values) {
  return Simplifier(module).CopyAssuming(block, outer, symbols, values);
}

void Simplify(ir::Module& module) {
  Simplifier(module).Run();
  RemoveDeadCode(module);
}

}  // namespace limber::passes
