#include "compiler/relay/tables.h"

#include <algorithm>

#include "compiler/ops/indexing.h"
#include "compiler/ops/record.h"
#include "compiler/ops/shape.h"
#include "compiler/relay/recursion.h"

namespace limber::relay {

using ops::Tensor;

bool HasFixedShape(const Type& type) {
  if (type.kind == Type::Kind::kTuple) return std::ranges::all_of(type.parts, HasFixedShape);
  return type.kind == Type::Kind::kTensor && std::ranges::count(type.shape, -1) == 0 &&
         type.shape.size() < kMaxRank;
}

bool FitsInTable(const Type& type) {
  if (type.kind == Type::Kind::kTuple) return std::ranges::all_of(type.parts, FitsInTable);
  return type.kind == Type::Kind::kAdt || HasFixedShape(type);
}

Term EmptyTable(ops::Composer& c, const Type& type) {
  if (type.is_record()) return {Construct(c, 0, {}), {.kind = Type::Kind::kArray, .parts = {type}}};
  if (type.kind == Type::Kind::kTensor)
    return Full(c, type.dtype, ops::Concatenated({{0}, Dims(type.shape.begin(), type.shape.end())}),
                0);
  Terms parts;
  for (const Type& part : type.parts) parts.push_back(EmptyTable(c, part));
  return Term::Tuple(std::move(parts));
}

Term IntegerTable(ops::Composer& c) { return Full(c, DType::kI64, {0}, 0); }

Term WithRow(ops::Composer& c, Term table, const Term& row) {
  if (table.is_tensor()) return ops::Concat({table.tensor, Unsqueeze(row.tensor, 0)}, 0);
  if (table.record != nullptr)
    table.record =
        ListOp(c, ir::OpKind::kListInsert, {table.record, row.record}, NumFields(c, table.record));
  for (size_t i = 0; i < table.parts.size(); ++i)
    table.parts[i] = WithRow(c, table.parts[i], row.parts[i]);
  return table;
}

Term WithRows(Term table, const Term& rows) {
  for (size_t i = 0; i < table.parts.size(); ++i)
    table.parts[i] = WithRows(table.parts[i], rows.parts[i]);
  return table.is_tensor() ? ops::Concat({table.tensor, rows.tensor}, 0) : table;
}

Term RowOf(ops::Composer& c, Term table, const Dim& index) {
  if (table.record != nullptr) return {FieldOf(c, table.record, index), table.record_type.parts[0]};
  for (Term& part : table.parts) part = RowOf(c, part, index);
  return table.is_tensor() ? SelectAt(table.tensor, 0, index) : table;
}

Term RowOf(ops::Composer& c, Term table, Tensor index) {
  if (table.record != nullptr) return RowOf(c, table, Clamp(ReadDim(index), 0, kMaxExtent));
  for (Term& part : table.parts) part = RowOf(c, part, index);
  return table.is_tensor() ? GatherUnchecked(table.tensor, 0, {index}) : table;
}

Dim ReadAt(Tensor vector, const Dim& index) {
  return Clamp(ReadDim(SelectAt(vector, 0, index)), 0, kMaxExtent);
}

const Constructor* CellOf(const Type& type) {
  if (type.kind != Type::Kind::kAdt || type.adt->constructors.size() != 2) return nullptr;
  const Constructor& cell = type.adt->constructors[type.adt->constructors[0].fields.empty()];
  const bool is_list = cell.fields.size() == 2 && IsSubtree(cell, 1) &&
                       type.adt->constructors[1 - cell.tag].fields.empty();
  return is_list ? &cell : nullptr;
}

Term ForEachCell(Context& context, const Term& list, const Term& first,
                 absl::FunctionRef<Term(ir::Value*, const Dim&, const Term&)> visit) {
  ops::Composer& c = context.c;
  const auto is_cell = [&](const Term& rest) {
    return Equal(TagOf(c, rest.record), CellOf(list.record_type)->tag);
  };
  const Term last = context.Loop(INT64_MAX, is_cell(list), Term::Tuple({list, first}),
                                 [&](const Dim& position, const Term& state) -> Context::Step {
                                   ir::Value* cell = state.parts[0].record;
                                   const Term next = visit(cell, position, state.parts[1]);
                                   const Term rest(FieldOf(c, cell, 1), list.record_type);
                                   return {Term::Tuple({rest, next}), is_cell(rest)};
                                 });
  return c.failed() ? first : last.parts[1];
}

}  // namespace limber::relay
