// Records and calls: what algebraic data types and recursion are built from.

#ifndef LIMBER_COMPILER_OPS_RECORD_H_
#define LIMBER_COMPILER_OPS_RECORD_H_

#include <string>

#include "compiler/ops/item.h"

namespace limber::ops {

// A node whose fields are records: other nodes, or tensors from Box.
inline ir::Value* Construct(Composer& c, int tag, ir::Values fields) {
  return c.Pack(tag, {std::move(fields)});
}
inline Dim TagOf(Composer& c, ir::Value* node) { return c.Inspect(ir::OpKind::kTag, node); }
inline Dim NumFields(Composer& c, ir::Value* record) {
  return c.Inspect(ir::OpKind::kListLength, record);
}

// An op on a list and a position, which the caller has checked.
inline ir::Value* ListOp(Composer& c, ir::OpKind kind, ir::Values operands, const Dim& position) {
  return c.CreateOne({.kind = kind, .operands = std::move(operands), .dims = {position}},
                     ir::Type::Object());
}
inline ir::Value* FieldOf(Composer& c, ir::Value* record, const Dim& index) {
  return ListOp(c, ir::OpKind::kListGet, {record}, index);
}

// Adds a function with an empty body, to be built in c.NewScope(nullptr, body). Gives its number.
inline int AddFunction(Composer& c, std::string name) {
  c.module().functions.push_back({std::move(name), c.module().NewBlock()});
  return Count(c.module().functions) - 1;
}

// `symbols` are new ones for the integers that the function yields, which `types` may use.
inline ir::Bundle Call(Composer& c, int function, ir::Bundle arguments, std::vector<ir::Type> types,
                       Dims symbols = {}) {
  ir::Op call = ir::CallOp::Make(function, std::move(arguments));
  call.results.dims = std::move(symbols);
  return c.Create(std::move(call), std::move(types));
}

}  // namespace limber::ops

#endif  // LIMBER_COMPILER_OPS_RECORD_H_
