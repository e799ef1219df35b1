// Batches the matmuls that do not depend on a loop's carried state, with the work around them, so
// that each weight is fetched once for many iterations. The loop carries the current chunk:
//
//   loop t < n {                 loop t < n, carrying (chunk, first, end) {
//     p = norm(x[t] @ w)    =>     if (t >= end) {
//     h = tanh(p + h @ u)            chunk, first, end = norm(x[t : t + c] @ w), t, t + c
//   }                              }
//                                  h = tanh(chunk[t - first] + h @ u)
//                                }
//
// The loop keeps its counter and its checks, so an error names the iteration that it always did,
// and memory stays bounded however long it runs.
//
// A matmul under a branch is refilled where it stands. Its chunks double while the branch is taken
// at the end of each, and else start again from one iteration, so a rare branch wastes little.

#include <algorithm>

#include "compiler/passes/chunks.h"
#include "compiler/passes/editing.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/vectorize.h"
#include "ir/core/dim_math.h"

namespace limber::passes {
namespace {

using ir::Block;
using ir::Op;

using ir::Value;

// A loop that may stop at any time starts with a small chunk, and doubles it as it goes on.
constexpr int64_t kFirstSpeculativeChunk = 4;

// Vectorises all that it can. Dead-code removal later keeps just what the chunks need.
void BatchBody(ir::Builder& builder, ir::LoopOp loop, int64_t rows_in_chunk) {
  const Block& body = loop.body();
  const ir::Definitions varying(body);
  const Dim counter = loop.counter();
  ChunkCarrier carrier(builder, loop, rows_in_chunk);
  IterationVectorizer vectorizer(builder, varying, counter, carrier.count());
  ir::Definitions after_matmul;
  for (const Op* op : body.ops) {
    // What follows may rely on it.
    if (const auto check = op->As<ir::CheckOp>(); check && !varying.UsedBy(check.condition()))
      break;
    const auto matmul = op->As<ir::MatMulOp>();
    Value* chunk = vectorizer.Vectorize(*op);
    if (chunk == nullptr || (!matmul && !after_matmul.ContainsAnyOf({op->operands}))) continue;
    if (matmul) carrier.AllowFor(matmul);
    after_matmul.Add(op->result());
    if (!op->As<ir::ViewOp>()) carrier.Add(op, chunk);
  }
  if (carrier.empty()) return;
  carrier.Install({}, body.ops.front(), [&](const ChunkBounds&) {
    return loop.is_counted() ? Dim(INT64_MAX) : Max(counter, kFirstSpeculativeChunk);
  });
}

class BranchBatcher {
 public:
  BranchBatcher(ir::Builder& builder, ir::LoopOp loop, int64_t rows_in_chunk)
      : builder_(builder), loop_(loop), rows_in_chunk_(rows_in_chunk), counter_(loop.counter()) {}

  void Run() {
    varying_.Add(loop_.body().params);
    inside_.Add(loop_.body().params);
    Visit(loop_.body());
  }

 private:
  void Visit(const Block& block) {
    const size_t outer_ops = earlier_.size();
    // Batching replaces ops of this block.
    for (Op* op : std::vector(block.ops)) {
      const bool varies = varying_.UsedBy(*op);
      if (const auto branch = op->As<ir::IfOp>()) {
        for (const bool truth : {true, false}) {
          path_.push_back({branch, truth});
          Visit(branch.side(truth));
          path_.pop_back();
        }
      }
      if (varies && op->As<ir::MatMulOp>() && !path_.empty()) Batch(ir::MatMulOp(*op));
      if (varies) varying_.Add(op->results);
      if (varies) earlier_.push_back(op);
      inside_.Add(op->results);
    }
    earlier_.resize(outer_ops);
  }

  void Batch(ir::MatMulOp matmul) {
    // The loop must be able to say what shape it carries.
    if (inside_.UsedBy(matmul.result()->dims())) return;
    ChunkCarrier carrier(builder_, loop_, rows_in_chunk_);
    IterationVectorizer vectorizer(builder_, varying_, counter_, carrier.count());
    // A matmul that feeds this one is already carried, and would be computed twice.
    for (const Op* op : earlier_) {
      if (!op->As<ir::MatMulOp>()) vectorizer.Vectorize(*op);
    }
    Value* chunk = vectorizer.Vectorize(*matmul);
    if (chunk == nullptr) return;
    carrier.AllowFor(matmul);
    carrier.Add(&*matmul, chunk);
    carrier.Install(path_, &*matmul, [&](const ChunkBounds& last) {
      return Select(Equal(counter_, last.end), Max(2 * last.count, 1), 1);
    });
  }

  ir::Builder& builder_;
  ir::LoopOp loop_;
  const int64_t rows_in_chunk_;
  const Dim counter_;
  ir::Definitions varying_;
  ir::Definitions inside_;
  Path path_;
  std::vector<const Op*> earlier_;  // The varying ops that have run on the way here.
};

}  // namespace

void BatchIterations(ir::Module& module, const Options& options) {
  RebuildBlocks(module, [&](ir::Builder& builder, Op& op) {
    if (const auto loop = op.As<ir::LoopOp>()) {
      BranchBatcher(builder, loop, options.target.rows_in_chunk).Run();
      BatchBody(builder, loop, options.target.rows_in_chunk);
    }
    Keep(builder, op);
  });
}

}  // namespace limber::passes
