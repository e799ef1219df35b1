#include "compiler/passes/idioms.h"

#include <algorithm>

#include "absl/types/span.h"

namespace limber::passes {
namespace {

using ir::Value;
using ir::pattern::Pattern;

// A view that gives every element of a row the one number that `per_row` has for that row.
Pattern AlongRows(Pattern per_row) {
  return Pattern([per_row = std::move(per_row)](Value* value, Pattern::Rest rest) {
    const auto view = value->MadeBy<ir::ViewOp>();
    if (!view || value->rank() == 0) return false;
    Dims rows = ir::ViewIndices(value->rank() - 1);
    for (int axis = 0; axis < Count(rows); ++axis) {
      if (value->dims()[axis] == 1) rows[axis] = 0;
    }
    return view.coordinates() == rows && per_row.Match(view.source(), rest);
  });
}

}  // namespace

bool KeepsRows(const ir::Op& op) {
  const auto view = op.As<ir::ViewOp>();
  const Value* source = view ? view.source() : ir::ReshapeOp(op).source();
  const Dims& dims = op.result()->dims();
  if (dims.empty() || source->rank() == 0 || source->dims().back() != dims.back()) return false;
  if (!view) return true;
  const Dim column = ir::ViewIndex(Count(dims) - 1);
  const auto moves = [&](const Dim& coordinate) { return coordinate.Uses(column); };
  return view.coordinates().back() == column &&
         std::ranges::count_if(view.coordinates(), moves) == 1;
}

Pattern SameRows(Pattern inner) { return Rearranged(std::move(inner), KeepsRows); }

Pattern Softmax(Value*& x, Value*& exponentials) {
  using ir::pattern::ReduceRows;
  const Pattern e = exponentials & Exp(x - AlongRows(ReduceRows(ScalarFn::kMax, x)));
  const Pattern sum = ReduceRows(ScalarFn::kAdd, exponentials);
  return e / AlongRows(sum) | e * AlongRows(1 / sum);
}

Pattern NanAsZero(Value*& x) { return Where(ir::pattern::Map(ScalarFn::kEqual, {x, x}), x, 0); }

}  // namespace limber::passes
