#include "compiler/fusion/kernel_builder.h"

#include <algorithm>

#include "ir/core/dim_math.h"
#include "support/status.h"

namespace limber::fusion {

using kernels::NodeKind;

KernelBuilder::KernelBuilder(const ir::Values& outputs) {
  call_.buffers = outputs;
  kernel().num_outputs = Count(outputs);
  for (const ir::Value* output : outputs) kernel().buffers.push_back(output->dtype());
}

int KernelBuilder::AddVariable(const Dim& variable) {
  const int number = Count(kernel().extents);
  kernel().extents.push_back(SizeOf(*variable.symbol().limit));
  BindIndex(variable, Add({.kind = NodeKind::kVariable, .value = number}));
  return number;
}

int KernelBuilder::InputBuffer(ir::Value* value) {
  ir::Values& buffers = call_.buffers;
  const auto found = std::find(buffers.begin() + kernel().num_outputs, buffers.end(), value);
  if (found != buffers.end()) return static_cast<int>(found - buffers.begin());
  buffers.push_back(value);
  kernel().buffers.push_back(value->dtype());
  return Count(buffers) - 1;
}

kernels::Size KernelBuilder::SizeOf(const Dim& dim) {
  if (dim.is_constant()) return {dim.constant()};
  Dims& parameters = call_.parameters;
  const int index = static_cast<int>(std::ranges::find(parameters, dim) - parameters.begin());
  if (index == Count(parameters)) parameters.push_back(dim);
  kernel().num_parameters = Count(parameters);
  return kernels::Size::Parameter(index);
}

int KernelBuilder::Add(kernels::Node node) {
  const auto [entry, is_new] = nodes_.try_emplace(node, Count(kernel().nodes));
  if (is_new) {
    kernel().nodes.push_back(std::move(node));
    call_.node_sources.push_back(source_);
  }
  return entry->second;
}

int KernelBuilder::Literal(const Scalar& scalar) {
  return Add({.kind = NodeKind::kLiteral,
              .type = scalar.type(),
              .value = static_cast<int64_t>(scalar.bits())});
}

int KernelBuilder::Apply(ScalarFn fn, std::vector<int> operands, DType cast_to) {
  std::vector<DType> types;
  types.reserve(operands.size());
  for (const int operand : operands) types.push_back(kernel().nodes[operand].type);
  if (fn == ScalarFn::kCast && types[0] == cast_to) return operands[0];
  return Add({.kind = NodeKind::kApply,
              .type = *ResultType(fn, types, cast_to),
              .fn = fn,
              .operands = std::move(operands)});
}

int KernelBuilder::Index(const Dim& dim) {
  if (!IndexSpace::UsesLocals(dim)) {
    const kernels::Size size = SizeOf(dim);
    return Add({.kind = size.is_parameter ? NodeKind::kParameter : NodeKind::kLiteral,
                .value = size.value});
  }
  // Whatever does not vary within the kernel is left to the VM, as one parameter.
  Dim fixed = dim.constant();
  std::optional<int> sum;
  const auto accumulate = [&](std::optional<int>& total, ScalarFn fn, int node) {
    total = total ? Apply(fn, {*total, node}) : node;
  };
  for (const Term& term : dim.terms()) {
    Dim scale = term.coefficient;
    std::optional<int> product;
    for (const AtomPtr& factor : term.factors) {
      if (IndexSpace::UsesLocals(Dim(factor))) {
        accumulate(product, ScalarFn::kMul, IndexOfAtom(*factor));
      } else {
        scale = scale * Dim(factor);
      }
    }
    if (!product) {
      fixed = fixed + scale;
      continue;
    }
    if (scale != 1) accumulate(product, ScalarFn::kMul, Index(scale));
    accumulate(sum, ScalarFn::kAdd, *product);
  }
  if (fixed != 0) accumulate(sum, ScalarFn::kAdd, Index(fixed));
  return *sum;
}

int KernelBuilder::IndexOfAtom(const Atom& atom) {
  const Dims& operands = atom.operands;
  const auto binary = [&](ScalarFn fn) {
    return Apply(fn, {Index(operands[0]), Index(operands[1])});
  };
  switch (atom.kind) {
    case AtomKind::kSymbol: return local_nodes_.at(atom.id);
    case AtomKind::kFloorDiv: return binary(ScalarFn::kFloorDiv);
    case AtomKind::kFloorMod: return binary(ScalarFn::kFloorMod);
    case AtomKind::kMin: return binary(ScalarFn::kMin);
    case AtomKind::kMax: return binary(ScalarFn::kMax);
    case AtomKind::kLess: return Apply(ScalarFn::kCast, {binary(ScalarFn::kLess)});
    case AtomKind::kEqual: return Apply(ScalarFn::kCast, {binary(ScalarFn::kEqual)});
    case AtomKind::kSelect:
      return Apply(ScalarFn::kSelect,
                   {Condition(operands[0]), Index(operands[1]), Index(operands[2])});
    case AtomKind::kBroadcast: break;  // Only extents are broadcast.
  }
  LIMBER_UNREACHABLE();
}

int KernelBuilder::Condition(const Dim& dim) {
  const Atom* atom = IndexSpace::UsesLocals(dim) ? dim.AsAtom() : nullptr;
  if (atom && atom->kind == AtomKind::kLess)
    return Apply(ScalarFn::kLess, {Index(atom->operands[0]), Index(atom->operands[1])});
  return Apply(ScalarFn::kCast, {Index(dim)}, DType::kBool);
}

kernels::Access KernelBuilder::AccessTo(int buffer, const Dims& dims, const Position& at) {
  kernels::Access access = {.buffer = buffer};
  const Dims strides = DenseStrides(dims);
  // Coordinates that are plainly in range dissolve into one stride for each variable.
  Dim offset;
  for (int axis = 0; axis < Count(dims); ++axis) {
    const Dim& coordinate = at.coordinates[axis];
    if (!at.is_guarded(axis) && IsAffine(coordinate)) {
      offset = offset + coordinate * strides[axis];
    } else {
      access.subscripts.push_back({Index(coordinate), SizeOf(dims[axis]), SizeOf(strides[axis])});
    }
  }
  Dims variables = LocalsOf({offset});
  std::ranges::sort(variables, {}, [](const Dim& variable) { return variable.symbol().id; });
  for (const Dim& variable : variables) {
    const Dim stride = *offset.CoefficientOf(variable);
    access.subscripts.push_back(
        {Index(variable), SizeOf(*variable.symbol().limit), SizeOf(stride)});
    offset = offset - stride * variable;
  }
  access.offset = SizeOf(offset);
  return access;
}

}  // namespace limber::fusion
