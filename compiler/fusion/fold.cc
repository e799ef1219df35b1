#include "compiler/fusion/fold.h"

#include <deque>

#include "compiler/fusion/describe.h"
#include "ir/analysis.h"
#include "ir/core/dim_math.h"
#include "kernels/reference/evaluator.h"

namespace limber::fusion {
namespace {

using ir::Op;
using ir::OpKind;
using ir::Value;

class Folding {
 public:
  // The elements of a constant, or of a view of one, in a row.
  std::optional<Bytes> DenseData(Value* value) {
    if (const auto constant = value->MadeBy<ir::ConstantOp>()) return constant.data();
    const std::optional<std::vector<Bytes>> folded = Folding().Run(*value->def);
    return folded ? std::optional(folded->front()) : std::nullopt;
  }

  std::optional<std::vector<Bytes>> Run(const Op& op) {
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
