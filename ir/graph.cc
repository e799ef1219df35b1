#include "ir/graph.h"

#include "absl/strings/str_cat.h"

namespace limber::ir {

std::string Type::ToString() const {
  return is_object ? "object" : absl::StrCat(NameOf(dtype), limber::ToString(dims));
}

Dim Substituted(const Dim& dim, const Dims& symbols, const Dims& values) {
  return dim.Substitute([&](const Atom& symbol) -> std::optional<Dim> {
    for (int i = 0; i < Count(symbols); ++i) {
      if (symbols[i].symbol().id == symbol.id) return values[i];
    }
    return std::nullopt;
  });
}

Type Substituted(Type type, const Dims& symbols, const Dims& values) {
  for (Dim& dim : type.dims) dim = Substituted(dim, symbols, values);
  return type;
}

Dim ViewIndex(int axis) {
  return Dim::Symbol(-1 - axis, {0, kMaxExtent - 1}, absl::StrCat("i", axis));
}

Dims ViewIndices(int rank) {
  Dims indices;
  for (int axis = 0; axis < rank; ++axis) indices.push_back(ViewIndex(axis));
  return indices;
}

Dims ViewIndicesWithin(const Dims& extents) {
  Dims indices;
  for (const Dim& extent : extents) {
    Atom index = Dim::Counter(-1 - Count(indices), extent).symbol();
    index.label = ViewIndex(Count(indices)).symbol().label;
    indices.emplace_back(std::make_shared<const Atom>(std::move(index)));
  }
  return indices;
}

Dims ViewCoordinates(absl::Span<const Dim> coordinates, absl::Span<const Dim> position) {
  Dims result;
  for (const Dim& coordinate : coordinates) {
    result.push_back(coordinate.Substitute([&](const Atom& symbol) {
      return symbol.id < 0 ? std::optional(position[-1 - symbol.id]) : std::nullopt;
    }));
  }
  return result;
}

Value* Module::NewValue(Type type) {
  return &values_.emplace_back(Value{.type = std::move(type), .id = num_values()});
}

Op* Module::NewOp(Op op) {
  Op* stored = &ops_.emplace_back(std::move(op));
  for (Value* result : stored->results.values) result->def = stored;
  return stored;
}

Op* Module::NewOp(Op op, Bundle results, int source) {
  op.results = std::move(results);
  op.source = source;
  return NewOp(std::move(op));
}

Dim Module::NewSymbol(Range range, std::string label) {
  return Dim::Symbol(num_symbols_++, range, std::move(label));
}

Dim Module::NewSymbolLike(const Dim& symbol) {
  return NewSymbol(symbol.symbol().range, symbol.symbol().label);
}

}  // namespace limber::ir
