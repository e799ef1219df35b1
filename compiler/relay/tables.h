// A table holds many values of one type: each tensor with an axis in front, and each record in an
// array.

#ifndef LIMBER_COMPILER_RELAY_TABLES_H_
#define LIMBER_COMPILER_RELAY_TABLES_H_

#include "compiler/relay/context.h"

namespace limber::relay {

// Whether it is made of tensors alone, whose sizes are constants.
bool HasFixedShape(const Type& type);
// The same, but it may hold records too.
bool FitsInTable(const Type& type);

Term EmptyTable(ops::Composer& c, const Type& type);
Term IntegerTable(ops::Composer& c);
Term WithRow(ops::Composer& c, Term table, const Term& row);
// For tables of a fixed shape.
Term WithRows(Term table, const Term& rows);

// The index is not checked. The loop passes can batch what follows from one that is a loop's
// counter, or a tensor that follows from that.
Term RowOf(ops::Composer& c, Term table, const Dim& index);
Term RowOf(ops::Composer& c, Term table, ops::Tensor index);
Dim ReadAt(ops::Tensor vector, const Dim& index);

// If the type is shaped like List, with one constructor of no fields and one of an element and the
// rest, the latter.
const Constructor* CellOf(const Type& type);
// Passes a state through `visit` for each cell of such a list.
Term ForEachCell(Context& context, const Term& list, const Term& first,
                 absl::FunctionRef<Term(ir::Value* cell, const Dim& position, const Term&)> visit);

}  // namespace limber::relay

#endif  // LIMBER_COMPILER_RELAY_TABLES_H_
