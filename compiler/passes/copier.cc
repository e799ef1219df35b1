#include "compiler/passes/copier.h"

#include "ir/analysis.h"
#include "ir/core/dim_math.h"

namespace limber::passes {
namespace {

// `dim` with `value` wherever it has this atom.
Dim WithAtomAs(const Dim& dim, const Dim& atom, int64_t value) {
  Dim sum = dim.constant();
  for (const Term& term : dim.terms()) {
    Dim product = term.coefficient;
    for (const AtomPtr& factor : term.factors) {
      Dims operands = factor->operands;
      for (Dim& operand : operands) operand = WithAtomAs(operand, atom, value);
      product = product * (Dim(factor) == atom            ? value
                           : operands == factor->operands ? Dim(factor)
                                                          : Apply(factor->kind, operands));
    }
    sum = sum + product;
  }
  return sum;
}

}  // namespace

using ir::Block;
using ir::Bundle;
using ir::Op;
using ir::Value;

Dim Copier::New(const Dim& dim) const {
  if (dim.is_constant()) return dim;
  const auto [entry, is_new] = dims_.try_emplace(dim);
  if (!is_new) return entry->second;
  Dim known = dim;
  for (const auto& [atom, value] : decided_) known = WithAtomAs(known, atom, value);
  return entry->second = known.Substitute([&](const Atom& symbol) {
    const auto found = symbols_.find(symbol.id);
    return found == symbols_.end() ? std::nullopt : std::optional(found->second);
  });
}

Dims Copier::New(const Dims& dims) const {
  Dims result;
  for (const Dim& dim : dims) result.push_back(New(dim));
  return result;
}

Value* Copier::New(Value* value) {
  Value*& copy = values_[value];
  if (copy != nullptr) return copy;
  const auto constant = value->MadeBy<ir::ConstantOp>();
  return copy = constant ? builder_.Constant(value->type, constant.data()) : value;
}

Bundle Copier::New(const Bundle& bundle) {
  Bundle result = {.dims = New(bundle.dims)};
  for (Value* value : bundle.values) result.values.push_back(New(value));
  return result;
}

std::vector<ir::Type> Copier::NewTypes(const ir::Values& values) const {
  std::vector<ir::Type> types;
  for (const Value* value : values) types.push_back(New(value->type));
  return types;
}

void Copier::Bind(const Dim& symbol, const Dim& value) {
  const auto [entry, is_new] = symbols_.try_emplace(symbol.symbol().id, value);
  if (!is_new && std::exchange(entry->second, value) != value) dims_.clear();
}

// A join may spell an extent differently from what flows into it, hence the reshape.
void Copier::Bind(const Value* old, Value* value) {
  values_[old] = builder_.Reshape(value, New(old->dims()));
}

void Copier::Bind(const Bundle& old, const Bundle& bundle) {
  for (int i = 0; i < Count(old.dims); ++i) Bind(old.dims[i], bundle.dims[i]);
  for (int i = 0; i < Count(old.values); ++i) Bind(old.values[i], bundle.values[i]);
}

Dims Copier::FreshSymbols(const Dims& old) {
  Dims fresh;
  for (const Dim& symbol : old) Bind(symbol, fresh.emplace_back(module_.NewSymbolLike(symbol)));
  return fresh;
}

ir::Values Copier::FreshValues(const ir::Values& old) {
  ir::Values fresh;
  for (const Value* value : old)
    fresh.push_back(values_[value] = module_.NewValue(New(value->type)));
  return fresh;
}

Bundle Copier::BindFresh(const Bundle& old) {
  Bundle fresh = {.dims = FreshSymbols(old.dims)};
  fresh.values = FreshValues(old.values);
  return fresh;
}

void Copier::Copy(const Op& op) {
  builder_.set_source(op.source);
  if (const auto found = replacements_.find(&op); found != replacements_.end())
    return Bind(op.result(), found->second());
  if (const auto loop = op.As<ir::LoopOp>()) return CopyLoop(loop);
  if (const auto branch = op.As<ir::IfOp>()) return CopyIf(branch);
  CopyPlainOp(op);
}

Bundle Copier::CopyBody(const Block& block) {
  bool has_failed = false;
  for (const Op* op : block.ops) {
    has_failed ? Skip(*op) : Copy(*op);
    const auto check = op->As<ir::CheckOp>();
    has_failed |= check && New(check.condition()) == 0;
  }
  return New(block.yields);
}

// Nothing after a check that always fails can run, and it may not even make sense.
void Copier::Skip(const Op& op) {
  builder_.set_source(op.source);
  for (const Dim& symbol : op.results.dims) Bind(symbol, 0);
  for (const Value* result : op.results.values)
    values_[result] = builder_.Undefined(New(result->type));
}

Block* Copier::CopyRegion(const Block& region, const Dim& assumption) {
  ir::Builder::Scope* outer = builder_.scope();
  builder_.set_scope(builder_.NewScope(outer));
  builder_.Assume(assumption);
  Block* block = builder_.scope()->block;
  block->yields = CopyBody(region);
  builder_.set_scope(outer);
  return block;
}

Bundle Copier::Create(const Op& op, std::vector<Block*> regions) {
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

void Copier::CopyPlainOp(const Op& op) {
  // An expression that has shrunk may no longer need its symbol, which would hide its parts.
  if (const auto let = op.As<ir::LetOp>();
      let && New(let.value()).complexity() < let.value().complexity())
    return Bind(let.symbol(), builder_.Abbreviate(New(let.value())));
  std::vector<Block*> regions;
  for (const Block* region : op.regions) regions.push_back(CopyRegion(*region, 1));
  FreshSymbols(op.results.dims);
  Bind(op.results, Create(op, std::move(regions)));
}

void Copier::CopyIf(ir::IfOp branch) {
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

void Copier::CopyLoop(ir::LoopOp loop, const Dim& start) {
  const Dim trip_count = New(loop.trip_count());
  const Dim entered = builder_.Decide(New(loop.is_entered()));
  const Bundle first = New(loop.first());
  if (entered == 0) return Bind(loop->results, first);
  if (entered == 1 && trip_count == 1) {
    Bind(loop.counter(), start);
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
  Block* body = CopyLoopBody(loop, first, steps, trip_count, start);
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

Block* Copier::CopyLoopBody(ir::LoopOp loop, const Bundle& first,
                            const std::vector<std::optional<Dim>>& steps, const Dim& trip_count,
                            const Dim& start) {
  ir::Builder::Scope* outer = builder_.scope();
  Block* body = ir::LoopOp::NewBody(module_, trip_count);
  builder_.set_scope(builder_.NewScope(outer, body));
  const Dim counter = ir::LoopOp::CounterOf(*body);
  Bind(loop.counter(), start + counter);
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

}  // namespace limber::passes
