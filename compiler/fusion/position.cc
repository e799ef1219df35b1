#include "compiler/fusion/position.h"

#include <algorithm>

#include "ir/analysis.h"
#include "ir/core/dim_math.h"

namespace limber::fusion {
namespace {

void Append(Position& position, const Dim& coordinate, bool guarded) {
  position.guarded |= uint64_t{guarded} << position.coordinates.size();
  position.coordinates.push_back(coordinate);
}

void AppendRange(Position& position, const Position& from, int begin, int end) {
  for (int axis = begin; axis < end; ++axis)
    Append(position, from.coordinates[axis], from.is_guarded(axis));
}

// The index at `at` as a formula, if the tensor is an iota or one known integer.
std::optional<Dim> IndexAsFormula(const ir::Value* indices, Position at) {
  while (const auto view = indices->MadeBy<ir::ViewOp>()) {
    at = ViewSource(view, at);
    indices = view.source();
  }
  if (indices->MadeBy<ir::IotaOp>()) return at.coordinates[0];
  const std::optional<Dims> known = ir::AsDims(indices);
  return known && known->size() == 1 ? std::optional(known->front()) : std::nullopt;
}

}  // namespace

Dims LocalsOf(absl::Span<const Dim> dims) {
  Dims locals;
  for (const Dim& dim : dims) {
    dim.ForEachSymbol([&](const Atom& symbol) {
      const auto is_same = [&](const Dim& local) { return local.symbol().id == symbol.id; };
      if (IndexSpace::IsLocal(symbol) && std::ranges::none_of(locals, is_same))
        locals.emplace_back(std::make_shared<const Atom>(symbol));
    });
  }
  return locals;
}

bool IsAffine(const Dim& dim) {
  return std::ranges::all_of(LocalsOf({dim}), [&](const Dim& local) {
    const std::optional<Dim> coefficient = dim.CoefficientOf(local);
    return IndexSpace::IsVariable(local.symbol()) && coefficient &&
           !IndexSpace::UsesLocals(*coefficient);
  });
}

Position ViewSource(ir::ViewOp view, const Position& at) {
  const Dims coordinates = ir::ViewCoordinates(view.coordinates(), at.coordinates);
  Position source;
  for (int axis = 0; axis < Count(coordinates); ++axis) {
    const auto is_guarded_index = [&](const Atom& symbol) {
      return symbol.id < 0 && at.is_guarded(-1 - symbol.id);
    };
    Append(source, coordinates[axis], view.coordinates()[axis].AnySymbol(is_guarded_index));
  }
  return source;
}

Position PadSource(ir::PadOp pad, const Position& at) {
  Position source;
  for (int axis = 0; axis < Count(pad.offsets()); ++axis) {
    const bool is_padded =
        pad.offsets()[axis] != 0 || pad.source()->dims()[axis] != pad.result()->dims()[axis];
    Append(source, at.coordinates[axis] - pad.offsets()[axis], is_padded || at.is_guarded(axis));
  }
  return source;
}

Position ReduceSource(ir::ReduceOp reduce, const Position& at, IndexSpace& space) {
  const Dims& dims = reduce.source()->dims();
  Position source;
  int kept = 0;
  for (int axis = 0; axis < Count(dims); ++axis) {
    if (std::ranges::binary_search(reduce.axes(), axis)) {
      Append(source, dims[axis] == 1 ? 0 : space.NewVariable(dims[axis]), false);
    } else {
      AppendRange(source, at, kept, kept + 1);
      ++kept;
    }
  }
  return source;
}

IndexedSource IndexedSourceOf(const ir::Value* data, int axis, const ir::Values& indices,
                              const Position& at, IndexSpace& space) {
  const int first = axis;
  const int after = first + indices[0]->rank();
  IndexedSource source;
  AppendRange(source.in_indices, at, first, after);
  AppendRange(source.in_data, at, 0, first);
  for (int i = 0; i < Count(indices); ++i) {
    const Dim& extent = data->dims()[first + i];
    if (const std::optional<Dim> index = IndexAsFormula(indices[i], source.in_indices)) {
      const bool is_safe = source.in_indices.guarded == 0 && InRange(*index, 0, extent) == 1;
      Append(source.in_data, Select(Less(*index, 0), *index + extent, *index), !is_safe);
      continue;
    }
    source.index_tensors.push_back(indices[i]);
    source.index_symbols.push_back(space.NewIndex());
    source.index_extents.push_back(extent);
    Append(source.in_data, source.index_symbols.back(), true);
  }
  AppendRange(source.in_data, at, after, Count(at.coordinates));
  return source;
}

Strided Dense(ir::Value* value) { return {value, 0, DenseStrides(value->dims())}; }

std::optional<Strided> StridedOf(ir::Value* value) {
  IndexSpace space;
  Position at;
  for (const Dim& extent : value->dims()) at.coordinates.push_back(space.NewVariable(extent));
  const Dims variables = at.coordinates;
  // An irregular view under other views is written to memory for them.
  for (const ir::Value* top = value; const auto view = value->MadeBy<ir::ViewOp>();) {
    if (value != top && ir::IsIrregularView(value)) break;
    at = ViewSource(view, at);
    value = view.source();
  }
  if (!std::ranges::all_of(at.coordinates, IsAffine)) return std::nullopt;
  Strided strided = {value, 0, {}};
  const Dims base_strides = DenseStrides(value->dims());
  for (int axis = 0; axis < value->rank(); ++axis)
    strided.offset = strided.offset + at.coordinates[axis] * base_strides[axis];
  for (const Dim& variable : variables) {
    strided.strides.push_back(*strided.offset.CoefficientOf(variable));
    strided.offset = strided.offset - strided.strides.back() * variable;
  }
  return strided;
}

std::optional<Strided> ContiguousOf(ir::Value* value) {
  std::optional<Strided> strided = StridedOf(value);
  const Dims dense = DenseStrides(value->dims());
  for (int axis = 0; strided && axis < value->rank(); ++axis) {
    if (value->dims()[axis] != 1 && strided->strides[axis] != dense[axis]) return std::nullopt;
  }
  return strided;
}

Strided InRuns(ir::Value* value) {
  const std::optional<Strided> strided = StridedOf(value);
  return strided && (strided->strides.back() == 1 || value->dims().back() == 1) ? *strided
                                                                                : Dense(value);
}

Strided RhsOf(ir::MatMulOp matmul) { return StridedOf(matmul.rhs()).value_or(Dense(matmul.rhs())); }

bool IsWeightMatrix(ir::Value* value) {
  if (value->rank() != 2 || !ir::IsConstant(value) || !StridedOf(value)) return false;
  return value->dtype() != DType::kF32 ||
         ir::StaticElementCount(value->type) <= ir::StaticElementCount(ir::BaseOf(value)->type);
}

}  // namespace limber::fusion
