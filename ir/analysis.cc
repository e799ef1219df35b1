#include "ir/analysis.h"

#include <algorithm>

#include "ir/core/dim_math.h"

namespace limber::ir {
namespace {

void VisitBlocks(Block& block, absl::FunctionRef<void(Block&)> visit) {
  for (const Op* op : block.ops) {
    for (Block* region : op->regions) VisitBlocks(*region, visit);
  }
  visit(block);
}

}  // namespace

Definitions::Definitions(const Block& block) {
  Add(block.params);
  for (const Op* op : block.ops) Add(op->results);
}

void Definitions::Add(const Bundle& bundle) {
  values_.insert(bundle.values.begin(), bundle.values.end());
  for (const Dim& symbol : bundle.dims) symbols_.insert(symbol.symbol().id);
}

void Definitions::Remove(const Bundle& bundle) {
  for (const Value* value : bundle.values) values_.erase(value);
  for (const Dim& symbol : bundle.dims) symbols_.erase(symbol.symbol().id);
}

bool Definitions::ContainsAnyOf(const Bundle& bundle) const {
  return UsedBy(bundle.dims) ||
         std::ranges::any_of(bundle.values, [&](const Value* value) { return Contains(value); });
}

bool Definitions::UsedBy(const Dim& dim) const {
  return dim.AnySymbol([&](const Atom& symbol) { return Contains(symbol); });
}

bool Definitions::UsedBy(absl::Span<const Dim> dims) const {
  return std::ranges::any_of(dims, [&](const Dim& dim) { return UsedBy(dim); });
}

bool Definitions::UsedBy(const Op& op) const {
  bool used = false;
  ForEachUsedValue(op, [&](const Value* value) { used |= Contains(value); });
  if (used) return true;
  // An op's types may use the symbols that it defines.
  Definitions own;
  own.Add(Bundle{.dims = op.results.dims});
  ForEachUsedDim(op, [&](const Dim& dim) {
    used |= dim.AnySymbol(
        [&](const Atom& symbol) { return Contains(symbol) && !own.Contains(symbol); });
  });
  return used;
}

void ForEachOp(const Block& block, absl::FunctionRef<void(Op&)> visit) {
  for (Op* op : block.ops) {
    visit(*op);
    for (const Block* region : op->regions) ForEachOp(*region, visit);
  }
}

void ForEachBlock(const Module& module, absl::FunctionRef<void(Block&)> visit) {
  for (const Function& function : module.functions) VisitBlocks(*function.body, visit);
}

void ForEachUsedValue(const Op& op, absl::FunctionRef<void(Value*)> visit) {
  std::ranges::for_each(op.operands, visit);
  for (const Block* region : op.regions) {
    for (const Op* inner : region->ops) ForEachUsedValue(*inner, visit);
    std::ranges::for_each(region->yields.values, visit);
  }
}

void ForEachUsedDim(const Op& op, absl::FunctionRef<void(const Dim&)> visit) {
  std::ranges::for_each(op.dims, visit);
  for (const Value* result : op.results.values) std::ranges::for_each(result->dims(), visit);
  for (const Block* region : op.regions) {
    for (const Value* param : region->params.values) std::ranges::for_each(param->dims(), visit);
    for (const Op* inner : region->ops) ForEachUsedDim(*inner, visit);
    std::ranges::for_each(region->yields.dims, visit);
  }
}

Bundle CapturesOf(const Block& block) {
  Definitions known;
  known.Add(block.params);
  ForEachOp(block, [&](const Op& op) {
    known.Add(op.results);
    for (const Block* region : op.regions) known.Add(region->params);
  });
  Bundle captures;
  const auto use_dim = [&](const Dim& dim) {
    dim.ForEachSymbol([&](const Atom& symbol) {
      if (symbol.id < 0 || known.Contains(symbol)) return;
      known.Add(symbol);
      captures.dims.emplace_back(std::make_shared<const Atom>(symbol));
    });
  };
  const auto use_value = [&](Value* value) {
    if (value->DefinedBy(OpKind::kConstant) || known.Contains(value)) return;
    known.Add(value);
    captures.values.push_back(value);
    std::ranges::for_each(value->dims(), use_dim);
  };
  for (const Op* op : block.ops) {
    ForEachUsedValue(*op, use_value);
    ForEachUsedDim(*op, use_dim);
  }
  std::ranges::for_each(block.yields.values, use_value);
  std::ranges::for_each(block.yields.dims, use_dim);
  return captures;
}

bool HasEffect(const Op& op) {
  if (IsCheck(op.kind) || op.kind == OpKind::kCall) return true;
  if (const auto loop = op.As<LoopOp>(); loop && !loop.is_counted()) return true;
  return std::ranges::any_of(op.regions, [](const Block* region) {
    return std::ranges::any_of(region->ops, [](const Op* inner) { return HasEffect(*inner); });
  });
}

std::optional<Dim> InductionStep(const Carry<Dim>& carry, const Definitions& in_body) {
  const Dim step = carry.next - carry.current;
  return in_body.UsedBy(step) ? std::nullopt : std::optional(step);
}

bool IsCommutative(ScalarFn fn) {
  using enum ScalarFn;
  return CanReduce(fn) || fn == kEqual || fn == kAnd || fn == kOr || fn == kXor;
}

std::optional<int64_t> StaticElementCount(const Type& type) {
  if (type.is_object) return std::nullopt;
  const std::optional<std::vector<int64_t>> shape = AsConstants(type.dims);
  return shape ? CheckedProduct(*shape) : std::nullopt;
}

Value* BaseOf(Value* value) {
  while (const auto view = value->MadeBy<ViewOp>()) value = view.source();
  return value;
}

bool IsIrregularView(const Value* value) {
  const auto view = value->MadeBy<ViewOp>();
  if (!view || value->rank() == 0) return false;
  const Dim last = ViewIndex(value->rank() - 1);
  return std::ranges::any_of(
      view.coordinates(), [&](const Dim& coordinate) { return !coordinate.CoefficientOf(last); });
}

bool IsConstant(const Value* value) {
  const auto view = value->MadeBy<ViewOp>();
  if (!view) return static_cast<bool>(value->MadeBy<ConstantOp>());
  const auto varies = [](const Dim& coordinate) {
    return coordinate.AnySymbol([](const Atom& symbol) { return symbol.id >= 0; });
  };
  return view.source()->MadeBy<ConstantOp>() && StaticElementCount(value->type) &&
         std::ranges::none_of(view.coordinates(), varies);
}

std::optional<Scalar> AsSplat(const Value* value) {
  if (const auto view = value->MadeBy<ViewOp>()) value = view.source();
  const auto constant = value->MadeBy<ConstantOp>();
  if (!constant || constant.data().size() == 0) return std::nullopt;
  // All elements are equal if the bytes equal themselves shifted by one element.
  const absl::string_view bytes = constant.data().view();
  const size_t size = SizeOf(value->dtype());
  if (bytes.substr(size) != bytes.substr(0, bytes.size() - size)) return std::nullopt;
  return constant.At(0);
}

bool IsSplatOf(const Value* value, double number) {
  const std::optional<Scalar> splat = AsSplat(value);
  return splat && splat->ToDouble() == number;
}

bool CanHoldDims(const Type& type) {
  return !IsFloat(type.dtype) && type.dtype != DType::kU64 &&
         StaticElementCount(type).value_or(INT64_MAX) <= kMaxDimElements;
}

std::optional<Dims> AsDims(const Value* value) {
  if (const auto from_dims = value->MadeBy<FromDimsOp>()) return from_dims.elements();
  const auto constant = value->MadeBy<ConstantOp>();
  if (!constant || !CanHoldDims(value->type)) return std::nullopt;
  Dims dims(constant.data().size() / SizeOf(value->dtype()));
  for (int i = 0; i < Count(dims); ++i) dims[i] = constant.At(i).ToInt();
  return dims;
}

}  // namespace limber::ir
