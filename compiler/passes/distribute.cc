// Distributes a loop over the cycles of its carries, so that the products between them are batched.
// In a stack of cells, that is each layer's input product:
//
//   loop t < n {                  loop over chunks of t {
//     h = cell(x[t] @ w, h)         p = x[chunk] @ w
//     g = cell(h @ v, g)     =>     loop i { h = cell(p[i], h); hs[i] = h }
//   }                               q = hs @ v
//                                   loop i { g = cell(q[i], g) }
//                                 }
//
// A cache that is only appended to is a cycle of its own. So of a transformer that reads known
// tokens one at a time, only attention stays in loops. All checks are in the first loop, and fail
// as they did. Where every product could run before that loop, batch.cc does as well with less.

#include "compiler/passes/copier.h"
#include "compiler/passes/editing.h"
#include "compiler/passes/loop_stages.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/vectorize.h"
#include "ir/analysis.h"
#include "ir/core/dim_math.h"

namespace limber::passes {
namespace {

using ir::Bundle;
using ir::Op;
using ir::Value;

Dims WithRows(const Dim& rows, const Dims& dims) { return ops::Concatenated({{rows}, dims}); }

// Builds the stages for one chunk of `count` iterations, where the loop's counter is the first.
class ChunkBuilder {
 public:
  ChunkBuilder(ir::Builder& builder, ir::LoopOp loop, const LoopStages& stages, const Dim& count)
      : builder_(builder),
        loop_(loop),
        stages_(stages),
        count_(count),
        varying_(loop.body()),
        vectorizer_(builder, varying_, loop.counter(), count),
        carries_(loop.current()) {}

  // Gives the carries as the chunk leaves them.
  Bundle Run() && {
    for (int stage = 0; stage <= stages_.last; ++stage)
      IsSerial(stage) ? AddSerialStage(stage) : AddVectorStage(stage);
    return std::move(carries_);
  }

 private:
  // What one serial stage carries: some of the loop's carries, and then a stack for each export.
  struct Share {
    std::vector<int> value_slots, integer_slots;
    Bundle current, next;
    ir::Values exports;
  };

  void AddVectorStage(int stage) {
    for (int n = 0; n < Count(stages_.ops); ++n) {
      const Op& op = *loop_.body().ops[n];
      if (stages_.ops[n].stage != stage) continue;
      chunks_[op.result()] = vectorizer_.Vectorize(op);
      LIMBER_CHECK(chunks_[op.result()] != nullptr);
    }
  }

  Share ShareOf(int stage) const {
    Share share;
    for (int slot = 0; slot < loop_.num_values(); ++slot) {
      if (stages_.values[slot] != stage) continue;
      share.value_slots.push_back(slot);
      share.current.values.push_back(loop_.value(slot).current);
      share.next.values.push_back(loop_.value(slot).next);
    }
    for (int slot = 0; slot < loop_.num_integers(); ++slot) {
      if (stages_.integers[slot] != stage) continue;
      share.integer_slots.push_back(slot);
      share.current.dims.push_back(loop_.integer(slot).current);
      share.next.dims.push_back(loop_.integer(slot).next);
    }
    Bundle made = share.current;
    for (int n = 0; n < Count(stages_.ops); ++n) {
      if (stages_.ops[n].stage == stage) made.Append(loop_.body().ops[n]->results);
    }
    std::ranges::copy_if(made.values, std::back_inserter(share.exports),
                         [&](const Value* value) { return stages_.crossing.contains(value); });
    return share;
  }

  void AddSerialStage(int stage) {
    const Share share = ShareOf(stage);
    ir::Module& module = builder_.module();
    // The carries' types are in terms of the position in the chunk, which is carried last.
    const Dim done = module.NewSymbol(kExtentRange);
    Bundle first = share.current;
    Bundle like = {.dims = share.current.dims};
    for (const Value* value : share.current.values) {
      like.values.push_back(
          module.NewValue(Substituted(value->type, {loop_.counter()}, {loop_.counter() + done})));
    }
    for (const Value* value : share.exports) {
      first.values.push_back(builder_.Undefined({value->dtype(), WithRows(0, value->dims())}));
      like.values.push_back(module.NewValue({value->dtype(), WithRows(done, value->dims())}));
    }
    first.dims.emplace_back(0);
    like.dims.push_back(done);

    builder_.set_source(loop_->source);
    const Bundle last =
        BuildLoop(builder_, count_, first, like, [&](const Dim& /*row*/, const Bundle& current) {
          return Iteration{Iterate(stage, share, current)};
        });
    auto result = last.values.begin();
    for (const int slot : share.value_slots) carries_.values[slot] = *result++;
    for (int i = 0; i < Count(share.integer_slots); ++i)
      carries_.dims[share.integer_slots[i]] = last.dims[i];
    for (const Value* value : share.exports) {
      chunks_[value] = builder_.Reshape(*result++, WithRows(count_, value->dims()));
      vectorizer_.Provide(value, chunks_[value]);
    }
  }

  Bundle Iterate(int stage, const Share& share, const Bundle& current) {
    const Dim row = current.dims.back();
    Copier copier(builder_);
    copier.Bind(loop_.counter(), loop_.counter() + row);
    BindRows(copier, loop_.current().values, row);
    copier.Bind(share.current, current);
    for (int n = 0; n < Count(stages_.ops); ++n) {
      const Op& op = *loop_.body().ops[n];
      if (stages_.ops[n].stage == stage || stages_.ops[n].is_repeatable) {
        copier.Copy(op);
      } else {
        BindRows(copier, op.results.values, row);
      }
    }
    Bundle next = copier.New(share.next);
    const auto stacks = current.values.begin() + Count(share.value_slots);
    for (int i = 0; i < Count(share.exports); ++i) {
      Value* value = copier.New(share.exports[i]);
      next.values.push_back(
          builder_.Concat({stacks[i], builder_.Reshape(value, WithRows(1, value->dims()))}, 0));
    }
    next.dims.push_back(row + 1);
    return next;
  }

  // Binds those that an earlier stage has left for later ones.
  void BindRows(Copier& copier, const ir::Values& values, const Dim& row) {
    for (const Value* value : values) {
      if (!stages_.crossing.contains(value) || !chunks_.contains(value)) continue;
      copier.Bind(value, builder_.View(chunks_[value], value->dims(),
                                       WithRows(row, ir::ViewIndices(value->rank()))));
    }
  }

  ir::Builder& builder_;
  const ir::LoopOp loop_;
  const LoopStages& stages_;
  const Dim count_;
  const ir::Definitions varying_;
  IterationVectorizer vectorizer_;
  Bundle carries_;
  absl::flat_hash_map<const Value*, Value*> chunks_;
};

Dim ChunkLength(ir::LoopOp loop, const LoopStages& stages, const TargetInfo& target) {
  Dims rows;
  Dims sizes;
  for (const ir::MatMulOp product : stages.products) rows.push_back(RowsOf(product));
  const auto count = [&](const ir::Values& values, bool is_for_chunk) {
    for (const Value* value : values) {
      if (is_for_chunk || stages.crossing.contains(value)) sizes.push_back(Product(value->dims()));
    }
  };
  count(loop.current().values, false);
  for (int n = 0; n < Count(stages.ops); ++n) {
    const Op& op = *loop.body().ops[n];
    count(op.results.values, !IsSerial(stages.ops[n].stage) && !op.As<ir::ViewOp>());
  }
  const auto greatest = [](const Dims& dims) {
    absl::flat_hash_set<Dim> seen;
    Dim result = 1;
    for (const Dim& dim : dims) result = seen.insert(dim).second ? Max(result, dim) : result;
    return result;
  };
  return Max(Min(FloorDiv(target.rows_in_chunk, greatest(rows)),
                 FloorDiv(target.elements_in_chunk, greatest(sizes))),
             1);
}

// The old counter and carries become the carries of the loop over chunks.
void Distribute(ir::Builder& builder, ir::LoopOp loop, const LoopStages& stages,
                const TargetInfo& target) {
  ir::Module& module = builder.module();
  const Dim length = module.NewSymbol({1, target.rows_in_chunk});
  const Dim count = module.NewSymbol({1, target.rows_in_chunk});
  const Dim& total = loop.trip_count();
  Keep(builder, ir::LetOp::Make(length, ChunkLength(loop, stages, target)), {.dims = {length}});
  const Dim chunks = FloorDiv(Max(total, 1) - 1, length) + Less(0, total);

  ir::Builder::Scope* outer = builder.scope();
  ir::Block* body = ir::LoopOp::NewBody(module, chunks);
  ir::LoopOp::Bind(*body, loop.current());
  ir::LoopOp::Bind(*body, {.dims = {loop.counter()}});
  builder.set_scope(builder.NewScope(outer, body));
  Keep(builder, ir::LetOp::Make(count, Min(length, total - loop.counter())), {.dims = {count}});
  Bundle next = ChunkBuilder(builder, loop, stages, count).Run();
  next.dims.push_back(loop.counter() + count);
  ir::LoopOp::Yield(*body, 1, next);

  builder.set_scope(outer);
  builder.set_source(loop->source);
  Bundle first = loop.first();
  Bundle results = loop->results;
  first.dims.emplace_back(0);
  results.dims.push_back(module.NewSymbol({0, INT64_MAX}));
  Keep(builder, ir::LoopOp::Make(chunks, 1, first, body), results);
}

}  // namespace

void DistributeLoops(ir::Module& module, const Options& options) {
  RebuildBlocks(module, [&](ir::Builder& builder, Op& op) {
    const auto loop = op.As<ir::LoopOp>();
    const std::optional<LoopStages> stages = loop ? LoopStages::Of(module, loop) : std::nullopt;
    if (!stages || !stages->has_late_product) return Keep(builder, op);
    Distribute(builder, loop, *stages, options.target);
  });
}

}  // namespace limber::passes
