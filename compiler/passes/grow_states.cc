// A state that each run extends, such as an attention cache, crosses the boundary with its growing
// axis first, so that the session's buffer is appended to where it lies:
//
//   k = unpack(past)                   s = unpack(past)
//   k' = concat(k, new, axis 2)   =>   s' = concat(s, move(new, 2, 0), axis 0); k' = move(s', 0, 2)
//   yield pack(k')                     yield pack(s')

#include <algorithm>

#include "compiler/passes/editing.h"
#include "compiler/passes/passes.h"

namespace limber::passes {
namespace {

using ir::Value;

// The concat by which the state's output extends its input, if it does.
ir::ConcatOp FindGrowth(const ir::Block& main, const StateSpec& state) {
  const auto pack = main.yields.values[state.output]->MadeBy<ir::PackOp>();
  const auto concat = pack ? pack.fields().front()->MadeBy<ir::ConcatOp>() : ir::ConcatOp();
  const auto unpack = concat ? concat.pieces().front()->MadeBy<ir::UnpackOp>() : ir::UnpackOp();
  return unpack && unpack.record() == main.params.values[state.input] ? concat : ir::ConcatOp();
}

void StoreAxisFirst(ir::Builder& builder, ir::Block& main, ir::ConcatOp concat, int output) {
  const int axis = concat.axis();
  Value* past = concat.pieces().front();
  ir::Op* unpack = past->def;
  ir::Type type = past->type;
  std::rotate(type.dims.begin(), type.dims.begin() + axis, type.dims.begin() + axis + 1);
  Value* stored = builder.module().NewValue(std::move(type));
  unpack->results.values.clear();
  ir::AddResults(*unpack, {{stored}});

  const std::vector<ir::Op*> ops = std::exchange(main.ops, {});
  builder.set_scope(builder.NewScope(nullptr, &main));
  for (ir::Op* op : ops) {
    builder.set_source(op->source);
    if (op != &*concat) {
      Keep(builder, *op);
      if (op == unpack) Redefine(builder, past, builder.MoveAxis(stored, 0, axis));
      continue;
    }
    ir::Values pieces = concat.pieces();
    for (Value*& piece : pieces) piece = piece == past ? stored : builder.MoveAxis(piece, axis, 0);
    Value* grown = builder.Concat(pieces, 0, concat.ends());
    main.yields.values[output] = builder.Pack(0, {{grown}, concat.result()->dims()});
    Redefine(builder, concat.result(), builder.MoveAxis(grown, 0, axis));
  }
}

}  // namespace

void GrowStates(ir::Module& module) {
  ir::Builder builder(&module);
  ir::Block& main = module.entry();
  for (StateSpec& state : module.signature.states) {
    const ir::ConcatOp concat = FindGrowth(main, state);
    // An input that is also given back whole must keep its layout.
    if (!concat || std::ranges::count(main.yields.values, main.params.values[state.input]) > 0)
      continue;
    state.growing_axis = concat.axis();
    if (concat.axis() > 0) StoreAxisFirst(builder, main, concat, state.output);
  }
}

}  // namespace limber::passes
