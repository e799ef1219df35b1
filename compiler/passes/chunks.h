// For batch.cc: makes a loop carry the results of its next few iterations.

#ifndef LIMBER_COMPILER_PASSES_CHUNKS_H_
#define LIMBER_COMPILER_PASSES_CHUNKS_H_

#include <vector>

#include "absl/functional/function_ref.h"
#include "compiler/passes/editing.h"
#include "ir/builder.h"

namespace limber::passes {

// The chunk that a loop holds: the iterations [first, end), which are `count`.
struct ChunkBounds {
  Dim first;
  Dim end;
  Dim count;
};

class ChunkCarrier {
 public:
  // Leaves the builder in the block that refills the chunks, until Install or its own end.
  ChunkCarrier(ir::Builder& builder, ir::LoopOp loop, int64_t rows_in_chunk);
  ChunkCarrier(const ChunkCarrier&) = delete;
  ChunkCarrier& operator=(const ChunkCarrier&) = delete;
  ~ChunkCarrier() { builder_.set_scope(outer_); }

  // The number of iterations in a new chunk.
  const Dim& count() const { return count_; }
  bool empty() const { return chunks_.empty(); }

  // `chunk` holds the op's result for `count` iterations. Ops come in their block's order.
  void Add(const ir::Op* op, ir::Value* chunk) { chunks_.emplace_back(op, chunk); }
  // Makes chunks short enough for this matmul of one iteration.
  void AllowFor(ir::MatMulOp matmul);

  // Replaces the ops, which lie at the end of `path`, by rows of their chunks, and refills those
  // just before `position`. `longest` may cap the new chunk, given the last one.
  void Install(const Path& path, const ir::Op* position,
               absl::FunctionRef<Dim(const ChunkBounds&)> longest);

 private:
  ir::Bundle NewState() const;
  // Makes the loop carry the state, given its value at the end of `path`.
  void Thread(const Path& path, const ir::Bundle& before, ir::Bundle current);

  ir::Builder& builder_;
  ir::Module& module_;
  ir::LoopOp loop_;
  const int64_t rows_in_chunk_;
  ir::Builder::Scope* outer_;
  ir::Builder::Scope* refill_;
  const Dim counter_;
  const Dim count_;
  Dim rows_ = 1;  // The most that one iteration multiplies.
  std::vector<std::pair<const ir::Op*, ir::Value*>> chunks_;
};

}  // namespace limber::passes

#endif  // LIMBER_COMPILER_PASSES_CHUNKS_H_
