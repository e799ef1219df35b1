// A carry that grows along its first axis is appended to in place. One that grows along another,
// such as an attention cache of [heads, time, depth], is stored with that axis first, and its users
// read it through a view where it lies:
//
//   loop (k) { k' = concat(k, new, axis 1); ... }
//   => loop (s = move(k, 1, 0)) { s' = concat(s, move(new, 1, 0), axis 0); k' = move(s', 0, 1) }

#include "compiler/passes/editing.h"
#include "compiler/passes/origins.h"
#include "compiler/passes/passes.h"
#include "ir/core/dim_math.h"

namespace limber::passes {
namespace {

using ir::Block;
using ir::Op;

using ir::Value;

// The axis along which an iteration extends the carry, maybe on only some paths, or else 0.
int GrowingAxis(const ir::Carry<Value*>& carry) {
  ir::ConcatOp growth;
  const bool grows =
      AnyOrigin(carry.next, carry.current, [&](const Value* origin, const Value* start) {
        growth = origin->MadeBy<ir::ConcatOp>();
        return growth && growth.pieces().front() == start;
      });
  return grows ? growth.axis() : 0;
}

class Transposer {
 public:
  Transposer(ir::Builder& builder, int axis) : builder_(builder), axis_(axis) {}

  // Makes the op's result `slot` hold its value with the axis first, and gives the old result.
  // The caller must define that anew with Restore.
  Value* TransposeResult(Op& op, int slot) {
    ir::Builder::Scope* outer = builder_.scope();
    const auto loop = op.As<ir::LoopOp>();
    if (loop) loop.value(slot).first = builder_.MoveAxis(loop.value(slot).first, axis_, 0);
    for (Block* region : op.regions) TransposeYield(*region, slot, static_cast<bool>(loop));
    builder_.set_scope(outer);
    Value* old = Exchange(op.results.values[slot]);
    op.results.values[slot]->def = &op;
    return old;
  }

  void Restore(Value* old, Value* stored) {
    Redefine(builder_, old, builder_.MoveAxis(stored, 0, axis_));
  }

 private:
  Value* Exchange(Value*& value) {
    ir::Type type = value->type;
    std::rotate(type.dims.begin(), type.dims.begin() + axis_, type.dims.begin() + axis_ + 1);
    return std::exchange(value, builder_.module().NewValue(std::move(type)));
  }

  // Follows the yielded value back to the op that makes it. Simplify then cancels each pair of
  // moves.
  void TransposeYield(Block& block, int slot, bool is_carried) {
    const std::vector<Op*> ops = std::exchange(block.ops, {});
    builder_.set_scope(builder_.NewScope(nullptr, &block));
    if (is_carried) {
      Value* old = Exchange(block.params.values[slot]);
      Restore(old, block.params.values[slot]);
    }
    Value* yielded = block.yields.values[slot];
    const Op* maker = yielded->def;
    for (Op* op : ops) {
      if (const auto concat = op->As<ir::ConcatOp>();
          op == maker && concat && concat.axis() == axis_) {
        ir::Values pieces;
        for (Value* piece : concat.pieces()) pieces.push_back(builder_.MoveAxis(piece, axis_, 0));
        Restore(yielded, builder_.Concat(pieces, 0, concat.ends()));
      } else if (op == maker && !op->regions.empty()) {
        const int inner = ir::SlotOf(yielded);
        TransposeResult(*op, inner);
        Keep(builder_, *op);
        Restore(yielded, op->results.values[inner]);
      } else {
        Keep(builder_, *op);
      }
    }
    block.yields.values[slot] = builder_.MoveAxis(yielded, axis_, 0);
  }

  ir::Builder& builder_;
  int axis_;
};

// Outer loops first, so that a carry has one layout through all the loops that it passes.
void GrowLoops(ir::Builder& builder, Block& block) {
  ir::Builder::Scope* scope = builder.NewScope(nullptr, &block);
  for (Op* op : std::exchange(block.ops, {})) {
    builder.set_scope(scope);
    std::vector<std::tuple<int, int, Value*>> moved;
    const auto loop = op->As<ir::LoopOp>();
    for (int slot = 0; loop && slot < loop.num_values(); ++slot) {
      const int axis = GrowingAxis(loop.value(slot));
      if (Product(absl::MakeConstSpan(loop.value(slot).current->dims()).first(axis)) == 1) continue;
      moved.emplace_back(slot, axis, Transposer(builder, axis).TransposeResult(*op, slot));
    }
    Keep(builder, *op);
    for (const auto& [slot, axis, old] : moved)
      Transposer(builder, axis).Restore(old, op->results.values[slot]);
    for (Block* region : op->regions) GrowLoops(builder, *region);
  }
}

}  // namespace

void GrowInPlace(ir::Module& module) {
  ir::Builder builder(&module);
  for (const ir::Function& function : module.functions) GrowLoops(builder, *function.body);
}

}  // namespace limber::passes
