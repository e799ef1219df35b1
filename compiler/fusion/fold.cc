#include "compiler/fusion/fold.h"

#include <algorithm>
#include <deque>

#include "compiler/fusion/constant_elements.h"
#include "compiler/fusion/describe.h"
#include "ir/analysis.h"
#include "ir/core/dim_math.h"
#include "kernels/reference/evaluator.h"

namespace limber::fusion {
namespace {

using ir::Op;
using ir::OpKind;
using ir::Value;

// Whole models' weights pass through the next two, at a tenth of the reference evaluator's cost.

// The op's result, if it is a map of constants and splats.
std::optional<Bytes> MapElements(const Op& op) {
  const auto map = op.As<ir::MapOp>();
  if (!map) return std::nullopt;
  std::vector<Scalar> scalars;
  std::vector<std::pair<int, ir::ConstantOp>> varying;
  for (const Value* argument : map.arguments()) {
    const std::optional<Scalar> splat = ir::AsSplat(argument);
    if (!splat && !argument->MadeBy<ir::ConstantOp>()) return std::nullopt;
    if (!splat) varying.emplace_back(Count(scalars), argument->MadeBy<ir::ConstantOp>());
    scalars.push_back(splat.value_or(Scalar()));
  }
  const DType type = op.result()->dtype();
  const int64_t count = *ir::StaticElementCount(op.result()->type);
  char* data = nullptr;
  Bytes result = Bytes::Allocate(count * SizeOf(type), &data);
  for (int64_t i = 0; i < count; ++i) {
    for (const auto& [slot, constant] : varying) scalars[slot] = constant.At(i);
    Evaluate(map.fn(), scalars, type).Store(data, i);
  }
  return result;
}

// The op's result, if it is a strided view that stays within a constant.
std::optional<Bytes> CopyElements(const Op& op) {
  const std::optional<ConstantElements> source =
      op.As<ir::ViewOp>() ? ConstantElements::Of(op.result()) : std::nullopt;
  if (!source) return std::nullopt;
  const std::vector<int64_t> shape = *AsConstants(op.result()->dims());
  const int64_t size = SizeOf(op.result()->dtype());
  char* next = nullptr;
  Bytes result = Bytes::Allocate(*CheckedProduct(shape, size), &next);
  std::vector<int64_t> index(shape.size());
  for (bool is_left = result.size() > 0; is_left; is_left = NextIndex(shape, absl::MakeSpan(index)))
    next = std::copy_n(source->Address(index), size, next);
  return result;
}

class Folding {
 public:
  // The elements of a constant, or of a view of one, in a row.
  std::optional<Bytes> DenseData(Value* value) {
    if (const auto constant = value->MadeBy<ir::ConstantOp>()) return constant.data();
    const std::optional<std::vector<Bytes>> folded = Folding().Run(*value->def);
    return folded ? std::optional(folded->front()) : std::nullopt;
  }

  std::optional<std::vector<Bytes>> Run(const Op& op) {
    for (const auto shortcut : {MapElements, CopyElements}) {
      if (const std::optional<Bytes> data = shortcut(op)) return std::vector{*data};
    }
    if (const auto reshape = op.As<ir::ReshapeOp>()) {
      const bool fits = ir::StaticElementCount(reshape.source()->type) ==
                        ir::StaticElementCount(op.result()->type);
      const std::optional<Bytes> data = fits ? DenseData(reshape.source()) : std::nullopt;
      return data ? std::optional(std::vector{*data}) : std::nullopt;
    }
    for (const Value* result : op.results.values) {
      results_.push_back(
          Bytes::Allocate(*ir::StaticElementCount(result->type) * SizeOf(result->dtype()),
                          &outputs_.emplace_back()));
    }
    if (const auto scatter = op.As<ir::ScatterOp>()) {
      const std::optional<Bytes> data = DenseData(scatter.data());
      if (!data) return std::nullopt;
      CopyBytes(outputs_[0], data->data(), data->size());
    }
    const auto is_view = [](const Value* value) {
      return value->DefinedBy(OpKind::kView) != nullptr;
    };
    const auto pack = [&](DType type, const kernels::StridedMatrix& matrix) {
      return PackedWeights{Pack(type, matrix), kernels::Layout::kPanels};
    };
    for (int piece = 0; piece < (op.kind == OpKind::kConcat ? Count(op.operands) : 1); ++piece) {
      if (!Execute(op.kind == OpKind::kRoutine
                       ? DescribeRoutine(ir::RoutineOp(op))
                       : Describe({.root = &op, .piece = piece}, is_view, pack)))
        return std::nullopt;
    }
    return results_;
  }

 private:
  Value* Pack(DType type, const kernels::StridedMatrix& matrix) {
    Op& constant =
        packed_ops_.emplace_back(ir::ConstantOp::Make(kernels::PackPanels(type, matrix)));
    ir::AddResults(constant, {{&packed_values_.emplace_back(Value{.type = {type}})}});
    return constant.result();
  }

  bool Execute(const KernelCall& call) {
    const std::optional<std::vector<int64_t>> parameters = AsConstants(call.parameters);
    if (!parameters || !kernels::Verify(call.kernel).ok()) return false;
    std::vector<Bytes> held = results_;
    for (int b = Count(held); b < Count(call.buffers); ++b) {
      const std::optional<Bytes> data = DenseData(call.buffers[b]);
      if (!data) return false;
      // Routines need their elements aligned.
      held.push_back(call.kernel.routine ? Bytes::CopyOf(data->view()) : *data);
    }
    std::vector<char*> buffers;
    std::vector<int64_t> sizes;
    for (const Bytes& data : held) {
      buffers.push_back(const_cast<char*>(data.data()));  // Only the results are written.
      sizes.push_back(static_cast<int64_t>(data.size()));
    }
    allocator::Pool scratch;
    return kernels::LoadReference(call.kernel)
               ->Run({buffers.data(), sizes.data(), parameters->data(), &scratch, nullptr,
                      false}) == kernels::Outcome::kDone;
  }

  std::vector<Bytes> results_;
  std::vector<char*> outputs_;
  std::deque<Op> packed_ops_;
  std::deque<Value> packed_values_;
};

}  // namespace

std::optional<std::vector<Bytes>> FoldConstant(const Op& op) { return Folding().Run(op); }

}  // namespace limber::fusion
