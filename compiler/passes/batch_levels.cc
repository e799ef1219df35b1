// Where a loop walks a tree or a graph through a table, multiplies all nodes of a level at once:
//
//   loop n {                               loop n { checks; level[n] = 1 + level[left[n]] }
//     h[n] = f(g(h[left[n]]) @ w)    =>    for each level, in the order of a stable sort {
//   }                                        loop n of the level { rows += g(h[left[n]]) }
//                                            p = rows @ w
//                                            loop n of the level { h[n] = f(next row of p) }
//                                          }
//
// Each of the three inner loops is a copy of the whole body, from which dead-code removal takes
// what that loop does not need. So the nodes may branch and compute as they like.

#include "compiler/fusion/fold.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/reduce.h"
#include "compiler/ops/shape.h"
#include "compiler/passes/copier.h"
#include "compiler/passes/editing.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/table_walk.h"
#include "compiler/passes/vectorize.h"
#include "ir/analysis.h"

namespace limber::passes {
namespace {

using ir::Bundle;
using ir::Op;
using ir::Value;
using ops::Tensor;

// A row number that no table has.
constexpr int64_t kNoRow = int64_t{1} << 60;

class LevelBatcher {
 public:
  LevelBatcher(ir::Builder& builder, ir::LoopOp loop, const TableWalk& walk, int64_t rows_in_chunk)
      : checking_(builder),
        module_(builder.module()),
        c_(&module_, {.folder = fusion::FoldConstant, .checks = false}),
        loop_(loop),
        walk_(walk) {
    c_.set_scope(builder.scope());
    c_.set_source(loop->source);
    // Each iteration writes a row of its own. With more than there are, one fails its check before
    // it is given a level.
    Dim rows = 0;
    for (const Value* table : loop.first().values) rows = Max(rows, table->dims().front());
    nodes_ = c_.Abbreviate(Clamp(loop.trip_count(), 0, rows));
    Dim rows_of_node = 1;
    for (const TableWalk::Place& product : walk.products)
      rows_of_node = Max(rows_of_node, RowsOf(ir::MatMulOp(*product.op)));
    longest_run_ = c_.Abbreviate(Max(FloorDiv(rows_in_chunk, rows_of_node), 1));
  }

  Bundle Build() && {
    for (const TableWalk::Place& read : walk_.reads) BringOutRows(read);
    for (const TableWalk::Place& product : walk_.products) BringOutOperand(product);
    Tensor levels;
    std::tie(levels, order_) = TopK(FindLevels(), nodes_, 0, false);
    Bundle first = loop_.first();
    first.dims = {0};
    const Bundle like = {loop_.current().values, {module_.NewSymbol(kExtentRange)}};
    const auto run_level = [&](const Dim& /*number*/, const Bundle& current) {
      const Dim start = current.dims.front();
      const Tensor ahead = Narrow(levels, 0, start, Min(longest_run_, nodes_ - start));
      const Tensor peers = Sum(Cast(IsEqual(ahead, SelectAt(levels, 0, start)), DType::kI64), {0});
      const Dim count = Clamp(ReadDim(peers), 1, kMaxExtent);
      const Nodes nodes = {start, count, current.values};
      return Iteration{{RunNodes(nodes, Multiply(nodes)), {start + count}},
                       Less(start + count, nodes_)};
    };
    return {BuildLoop(c_, nodes_, first, like, run_level).values};
  }

 private:
  struct Read {
    Value* rows;
    Dim table_rows;
  };
  struct Operand {
    Value* lhs;
    Dim is_reached;
  };
  // Nodes of one level, as positions in the order, and the tables before them.
  struct Nodes {
    Dim start;
    Dim count;
    ir::Values tables;
  };

  // These two make what lies under the body's branches a value of the body itself.

  void BringOutRows(const TableWalk::Place& read) {
    const auto gather = read.op->As<ir::GatherOp>();
    ir::Builder inside(&module_);
    inside.set_scope(inside.NewScope(
        nullptr,
        read.path.empty() ? &loop_.body() : &read.path.back().branch.side(read.path.back().truth)));
    Value* rows =
        gather ? gather.indices().front()
               : inside.FromDims({DType::kI64}, {ir::ViewOp(*read.op).coordinates().front()});
    const Dim& table_rows = read.op->operands.front()->dims().front();
    if (!seen_.emplace(rows, inside.scope()->block, table_rows).second) return;
    Value* none = c_.Splat(c_.Constant(Scalar::FromInt(DType::kI64, kNoRow)), rows->dims());
    reads_.push_back(
        {BringOut(module_, read.path, {{rows}}, {{none}}, {{rows}}).values.front(), table_rows});
  }

  void BringOutOperand(const TableWalk::Place& product) {
    Value* lhs = ir::MatMulOp(*product.op).lhs();
    const Bundle out =
        BringOut(module_, product.path, {{lhs}, {1}}, {{c_.Undefined(lhs->type)}, {0}},
                 {{lhs}, {module_.NewSymbol(kConditionRange)}});
    operands_.push_back({out.values.front(), out.dims.front()});
  }

  // The loop in its own order, with its checks. A node comes after those whose rows it reads, and
  // not after those that are yet to overwrite such a row.
  Tensor FindLevels() {
    const Bundle zeros = {{Full(c_, DType::kI64, {nodes_}, 0).value()}};
    const auto visit = [&](const Dim& node, const Bundle& current) {
      checking_.set_scope(c_.scope());
      Copier copier(checking_);
      copier.Bind(loop_.counter(), node);
      copier.Bind(loop_.current(), loop_.first());
      copier.CopyBody(loop_.body());
      ops::Tensors writers = {FromDims(c_, {node})};
      for (const Read& read : reads_) {
        const Tensor given(c_, copier.New(read.rows));
        const Tensor writer =
            (Where(given < 0, given + read.table_rows, given) - walk_.first_row) * walk_.step;
        writers.push_back(
            Reshape(Where((writer >= 0) & (writer < nodes_), writer, node), {given.size()}));
      }
      const Tensor others = ops::Concat(writers, 0);
      const Tensor levels(c_, current.values.front());
      const Tensor after = GatherUnchecked(levels, 0, {others}) + Cast(others < node, DType::kI64);
      const Tensor level = Reduce(ScalarFn::kMax, Where(others > node, 0, after), {0});
      return Iteration{{{c_.Scatter(levels.value(), c_.Splat(level.value(), others.dims()), 0,
                                    {Maximum(others, node).value()}, ScalarFn::kMax)}}};
    };
    ir::Builder::Scope* outer = checking_.scope();
    const Bundle last = BuildLoop(c_, loop_.trip_count(), zeros, zeros, visit);
    checking_.set_scope(outer);
    return {c_, last.values.front()};
  }

  void Enter(Copier& copier, const Dim& position, const ir::Values& tables) {
    copier.Bind(loop_.counter(), Clamp(ReadDim(SelectAt(order_, 0, position)), 0, kMaxExtent));
    copier.Bind(loop_.current(), {tables});
  }

  // Gathers each product's operand from the nodes that reach it, and multiplies them together.
  ir::Values Multiply(const Nodes& nodes) {
    Bundle empty;
    Bundle like;
    for (const Operand& operand : operands_) {
      const auto stack_of = [&](const Dim& length) {
        return ir::Type{operand.lhs->dtype(), ops::Concatenated({{length}, operand.lhs->dims()})};
      };
      empty.Append({{c_.Undefined(stack_of(0))}, {0}});
      like.dims.push_back(module_.NewSymbol(kExtentRange));
      like.values.push_back(module_.NewValue(stack_of(like.dims.back())));
    }
    const auto gather = [&](const Dim& i, const Bundle& stacks) {
      Copier copier(c_);
      Enter(copier, nodes.start + i, nodes.tables);
      copier.CopyBody(loop_.body());
      Bundle next;
      for (int p = 0; p < Count(operands_); ++p) {
        next.Append(AppendIf(copier.New(operands_[p].is_reached),
                             {{stacks.values[p]}, {stacks.dims[p]}},
                             {c_, copier.New(operands_[p].lhs)}));
      }
      return Iteration{next};
    };
    ir::Values products = BuildLoop(c_, nodes.count, empty, like, gather).values;
    for (int p = 0; p < Count(products); ++p) {
      const ir::MatMulOp matmul(*walk_.products[p].op);
      Value* weights = matmul.rhs();
      // A view of a constant may lie under a branch.
      if (ir::IsConstant(weights)) weights = Rebuilt(c_, weights, nullptr, nullptr);
      c_.set_source(matmul->source);
      products[p] = c_.MatMul(products[p], weights);
    }
    return products;
  }

  // A stack comes with its length.
  Bundle AppendIf(const Dim& condition, const Bundle& stack, Tensor row) {
    ir::Builder::Scope* outer = c_.scope();
    c_.set_scope(c_.NewScope(outer));
    ir::Block* longer = c_.scope()->block;
    longer->yields = {{c_.Concat({stack.values.front(), Unsqueeze(row, 0).value()}, 0)},
                      {stack.dims.front() + 1}};
    ir::Block* same = module_.NewBlock();
    same->yields = stack;
    c_.set_scope(outer);
    Bundle result = FreshLike(module_, stack);
    Keep(c_, ir::IfOp::Make(condition, longer, same), result);
    return result;
  }

  // The body itself, where each product is the next row of those that are at hand.
  ir::Values RunNodes(const Nodes& nodes, const ir::Values& products) {
    Bundle like = {nodes.tables};
    for (size_t p = 0; p < products.size(); ++p)
      like.dims.push_back(module_.NewSymbol(kExtentRange));
    const auto run = [&](const Dim& i, const Bundle& current) {
      Copier copier(c_);
      Enter(copier, nodes.start + i, current.values);
      for (int p = 0; p < Count(products); ++p) {
        copier.Replace(walk_.products[p].op, [&, p] {
          return ops::SelectAt({c_, products[p]}, 0, current.dims[p]).value();
        });
      }
      Bundle next = {copier.CopyBody(loop_.body()).values};
      for (int p = 0; p < Count(products); ++p)
        next.dims.push_back(current.dims[p] + copier.New(operands_[p].is_reached));
      return Iteration{next};
    };
    c_.set_source(loop_->source);
    return BuildLoop(c_, nodes.count, {nodes.tables, Dims(products.size())}, like, run).values;
  }

  ir::Builder& checking_;  // Unlike c_, it keeps checks.
  ir::Module& module_;
  ops::Composer c_;
  const ir::LoopOp loop_;
  const TableWalk& walk_;
  Dim nodes_;
  Dim longest_run_;
  std::vector<Read> reads_;
  absl::flat_hash_set<std::tuple<const Value*, const ir::Block*, Dim>> seen_;
  std::vector<Operand> operands_;
  Tensor order_;  // The nodes by level, and within one by number.
};

}  // namespace

void BatchLevels(ir::Module& module, const Options& options) {
  RebuildBlocks(module, [&](ir::Builder& builder, Op& op) {
    const auto loop = op.As<ir::LoopOp>();
    const std::optional<TableWalk> walk = loop ? TableWalk::Of(loop) : std::nullopt;
    if (!walk) return Keep(builder, op);
    Redefine(builder, op.results,
             LevelBatcher(builder, loop, *walk, options.target.rows_in_chunk).Build());
  });
}

}  // namespace limber::passes
