#include "compiler/passes/table_walk.h"

#include "absl/container/flat_hash_map.h"
#include "ir/analysis.h"
#include "ir/core/dim_math.h"

namespace limber::passes {
namespace {

using ir::Op;
using ir::Value;

class Surveyor {
 public:
  explicit Surveyor(ir::LoopOp loop) : loop_(loop) {
    inside_.Add(loop.body().params);
    ir::ForEachOp(loop.body(), [&](const Op& op) { inside_.Add(op.results); });
    from_tables_.Add(loop.current());
    for (int slot = 0; slot < loop.num_values(); ++slot) tables_[loop.value(slot).current] = slot;
  }

  std::optional<TableWalk> Run() && {
    if (!Visit(loop_.body()) || !row_ || !multiplies_rows_ || !follows_data_) return std::nullopt;
    // Or there could be more iterations than rows.
    if (!always_written_.ContainsAnyOf(loop_.next())) return std::nullopt;
    for (int slot = 0; slot < loop_.num_values(); ++slot) {
      const ir::Carry<Value*> carry = loop_.value(slot);
      if (TableOf(carry.next) != slot || carry.current->rank() == 0 ||
          inside_.UsedBy(carry.current->dims()))
        return std::nullopt;
    }
    walk_.first_row = row_->Substitute(loop_.counter(), 0);
    walk_.step = *row_ == walk_.first_row + loop_.counter() ? 1 : -1;
    if (*row_ != walk_.first_row + walk_.step * loop_.counter() ||
        inside_.UsedBy(walk_.first_row) || !ProvablyLessEqual(0, *row_))
      return std::nullopt;
    return std::move(walk_);
  }

 private:
  // The slot of the carry that the value is a version of, or -1.
  int TableOf(const Value* value) const {
    const auto found = tables_.find(value);
    return found == tables_.end() ? -1 : found->second;
  }

  bool IsFromData(const Dim& row) const {
    return inside_.UsedBy(row.Substitute(loop_.counter(), 0));
  }

  // Whether the levels can be found from this beforehand. A product would not do, since it may
  // round differently in a batch.
  bool IsKnownEarly(const ir::Bundle& parts) const {
    return !from_tables_.ContainsAnyOf(parts) && !late_.ContainsAnyOf(parts) &&
           !PathUses(from_tables_) && !PathUses(late_);
  }

  bool PathUses(const ir::Definitions& definitions) const {
    return std::ranges::any_of(
        path_, [&](const Turn& turn) { return definitions.UsedBy(turn.branch.condition()); });
  }

  // These give false if the loop is no such walk.

  bool Visit(const ir::Block& block) {
    return std::ranges::all_of(block.ops, [&](Op* op) {
      return op->As<ir::IfOp>() ? VisitBranch(ir::IfOp(*op)) : VisitOp(*op);
    });
  }

  bool VisitBranch(ir::IfOp branch) {
    for (const bool truth : {true, false}) {
      path_.push_back({branch, truth});
      if (!Visit(branch.side(truth))) return false;
      path_.pop_back();
    }
    const ir::Bundle& a = branch.then_block().yields;
    const ir::Bundle& b = branch.else_block().yields;
    const ir::Bundle& results = branch->results;
    for (ir::Definitions* set : {&from_tables_, &late_}) {
      const bool decides = set->UsedBy(branch.condition());
      for (int i = 0; i < Count(results.values); ++i) {
        if (decides || set->ContainsAnyOf({{a.values[i], b.values[i]}}))
          set->Add(results.values[i]);
      }
      for (int i = 0; i < Count(results.dims); ++i) {
        if (decides || set->UsedBy({a.dims[i], b.dims[i]})) set->Add(results.dims[i].symbol());
      }
    }
    for (int i = 0; i < Count(results.values); ++i) {
      if (TableOf(a.values[i]) != TableOf(b.values[i])) return false;
      tables_[results.values[i]] = TableOf(a.values[i]);
      if (always_written_.Contains(a.values[i]) && always_written_.Contains(b.values[i]))
        always_written_.Add(results.values[i]);
    }
    return true;
  }

  bool VisitOp(Op& op) {
    const bool uses_tables = from_tables_.UsedBy(op);
    if (ir::HasEffect(op) && (uses_tables || late_.UsedBy(op) || !IsKnownEarly({}))) return false;
    if (uses_tables) from_tables_.Add(op.results);
    if (late_.UsedBy(op)) {
      late_.Add(op.results);
    } else if (const auto matmul = op.As<ir::MatMulOp>(); matmul && CanBatch(matmul)) {
      walk_.products.push_back({&op, path_});
      multiplies_rows_ |= uses_tables;
      late_.Add(op.results);
    }
    int table_uses = 0;
    ir::ForEachUsedValue(op, [&](const Value* value) { table_uses += TableOf(value) >= 0; });
    if (table_uses == 0) return true;
    if (table_uses > 1) return false;
    const auto scatter = op.As<ir::ScatterOp>();
    return scatter ? VisitWrite(scatter) : VisitRead(op);
  }

  bool CanBatch(ir::MatMulOp matmul) const {
    return !matmul.is_batched() &&
           (ir::IsConstant(matmul.rhs()) || !inside_.Contains(matmul.rhs())) &&
           !inside_.UsedBy(matmul.lhs()->dims()) && matmul.lhs()->rank() < kMaxRank &&
           !PathUses(late_);
  }

  bool VisitWrite(ir::ScatterOp scatter) {
    const ir::Values indices = scatter.indices();
    const std::optional<Dims> rows =
        indices.size() == 1 ? ir::AsDims(indices.front()) : std::nullopt;
    if (TableOf(scatter.data()) < 0 || scatter.axis() != 0 || !rows || rows->size() != 1)
      return false;
    tables_[scatter.result()] = TableOf(scatter.data());
    late_.Add(scatter.result());
    always_written_.Add(scatter.result());
    if (!row_) row_ = rows->front();
    return *row_ == rows->front();
  }

  bool VisitRead(Op& op) {
    walk_.reads.push_back({&op, path_});
    if (const auto view = op.As<ir::ViewOp>(); view && !view.coordinates().empty()) {
      const Dim& row = view.coordinates().front();
      follows_data_ |= IsFromData(row);
      return IsKnownEarly({.dims = {row}}) &&
             !row.AnySymbol([](const Atom& symbol) { return symbol.id < 0; });
    }
    const auto gather = op.As<ir::GatherOp>();
    if (!gather || gather.axis() != 0 || gather.indices().size() != 1) return false;
    Value* rows = gather.indices().front();
    const std::optional<Dims> known = ir::AsDims(rows);
    follows_data_ |=
        !known || std::ranges::any_of(*known, [&](const Dim& row) { return IsFromData(row); });
    return IsKnownEarly({{rows}}) && !inside_.UsedBy(rows->dims());
  }

  const ir::LoopOp loop_;
  TableWalk walk_;
  Path path_;
  absl::flat_hash_map<const Value*, int> tables_;
  ir::Definitions inside_;
  ir::Definitions from_tables_;
  ir::Definitions late_;            // What needs a product or a write of the same iteration.
  ir::Definitions always_written_;  // The tables in which every path has written its own row.
  std::optional<Dim> row_;
  bool multiplies_rows_ = false;
  // A loop that reads only at fixed distances from its own row is a chain, with one node a level.
  bool follows_data_ = false;
};

}  // namespace

std::optional<TableWalk> TableWalk::Of(ir::LoopOp loop) {
  if (!loop.is_counted() || loop.num_integers() > 0) return std::nullopt;
  return Surveyor(loop).Run();
}

}  // namespace limber::passes
