#include "compiler/passes/chunks.h"

#include "compiler/passes/editing.h"
#include "compiler/passes/vectorize.h"
#include "ir/core/dim_math.h"

namespace limber::passes {
namespace {

using ir::Block;
using ir::Bundle;
using ir::Op;

using ir::Value;

// A state is the chunks, and their bounds as its integers.
ChunkBounds BoundsOf(const Bundle& state) { return {state.dims[0], state.dims[1], state.dims[2]}; }

}  // namespace

ChunkCarrier::ChunkCarrier(ir::Builder& builder, ir::LoopOp loop, int64_t rows_in_chunk)
    : builder_(builder),
      module_(builder.module()),
      loop_(loop),
      rows_in_chunk_(rows_in_chunk),
      outer_(builder.scope()),
      refill_(builder.NewScope(nullptr)),
      counter_(loop.counter()),
      count_(module_.NewSymbol({1, rows_in_chunk_})) {
  builder.set_scope(refill_);
}

void ChunkCarrier::AllowFor(ir::MatMulOp matmul) { rows_ = Max(rows_, RowsOf(matmul)); }

// Symbols for the bounds, and a value for each chunk.
Bundle ChunkCarrier::NewState() const {
  Bundle state = {.dims = {module_.NewSymbol({0, INT64_MAX}), module_.NewSymbol({0, INT64_MAX}),
                           module_.NewSymbol({0, rows_in_chunk_})}};
  for (const auto& [op, chunk] : chunks_) {
    state.values.push_back(
        module_.NewValue(Substituted(chunk->type, {count_}, {BoundsOf(state).count})));
  }
  return state;
}

void ChunkCarrier::Thread(const Path& path, const Bundle& before, Bundle current) {
  current = BringOut(module_, path, current, before, before);
  Bundle initial = {.dims = {0, 0, 0}};
  builder_.set_scope(outer_);
  for (const auto& [op, chunk] : chunks_)
    initial.values.push_back(builder_.Undefined(Substituted(chunk->type, {count_}, {0})));
  loop_.AddCarries({initial, before, current, NewState()});
}

void ChunkCarrier::Install(const Path& path, const Op* position,
                           absl::FunctionRef<Dim(const ChunkBounds&)> longest) {
  const Bundle before = NewState();
  const Bundle current = NewState();
  Thread(path, before, current);

  const Dim length = Min(Min(Max(FloorDiv(rows_in_chunk_, rows_), 1), longest(BoundsOf(before))),
                         loop_.trip_count() - counter_);
  Block* refill = refill_->block;
  refill->ops.insert(refill->ops.begin(), module_.NewOp(ir::LetOp::Make(count_, length)));
  refill->yields.dims = {counter_, counter_ + count_, count_};
  for (const auto& [op, chunk] : chunks_) refill->yields.values.push_back(chunk);
  Block* reuse = module_.NewBlock();
  reuse->yields = before;

  Block* block = path.empty() ? &loop_.body() : &path.back().branch.side(path.back().truth);
  builder_.set_scope(builder_.NewScope(nullptr, block));
  int next = 0;
  for (Op* op : std::exchange(block->ops, {})) {
    if (op == position) {
      builder_.set_source(loop_->source);
      Keep(builder_, ir::IfOp::Make(LessEqual(BoundsOf(before).end, counter_), refill, reuse),
           current);
    }
    if (next == Count(chunks_) || op != chunks_[next].first) {
      Keep(builder_, *op);
      continue;
    }
    Dims coordinates = ir::ViewIndices(op->result()->rank());
    coordinates.insert(coordinates.begin(), counter_ - BoundsOf(current).first);
    Redefine(builder_, op->result(),
             builder_.View(current.values[next++], op->result()->dims(), coordinates));
  }
}

}  // namespace limber::passes
