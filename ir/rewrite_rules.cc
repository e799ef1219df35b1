#include "ir/rewrite_rules.h"

#include <algorithm>

#include "ir/analysis.h"
#include "ir/core/dim_math.h"
#include "ir/layout_rules.h"
#include "ir/map_rules.h"
#include "ir/view_rules.h"

namespace limber::ir {
namespace {

Value* SimplifyReduce(Builder& builder, ReduceOp reduce) {
  const auto has_length_one = [&](int axis) { return reduce.source()->dims()[axis] == 1; };
  return std::ranges::all_of(reduce.axes(), has_length_one)
             ? builder.Reshape(reduce.source(), reduce.result()->dims())
             : nullptr;
}

Value* SimplifyMatMul(Builder& builder, MatMulOp matmul) {
  const Type& type = matmul.result()->type;
  return matmul.depth() == 0
             ? builder.Splat(builder.Constant(Scalar::FromInt(type.dtype, 0)), type.dims)
             : nullptr;
}

Value* SimplifyPad(PadOp pad) {
  const bool adds_nothing =
      pad.result()->type == pad.source()->type && pad.offsets() == Dims(pad.offsets().size());
  return adds_nothing ? pad.source() : nullptr;
}

Value* SimplifyTensorOp(Builder& builder, const Op& op) {
  if (StaticElementCount(op.result()->type) == 0) return builder.Constant(op.result()->type, {});
  switch (op.kind) {
    case OpKind::kView: return SimplifyView(builder, ViewOp(op));
    case OpKind::kReshape: return SimplifyReshape(builder, ReshapeOp(op));
    case OpKind::kMap: return SimplifyMap(builder, MapOp(op));
    case OpKind::kConcat: return SimplifyConcat(builder, ConcatOp(op));
    case OpKind::kGather: return SimplifyGather(builder, GatherOp(op));
    case OpKind::kReduce: return SimplifyReduce(builder, ReduceOp(op));
    case OpKind::kMatMul: return SimplifyMatMul(builder, MatMulOp(op));
    case OpKind::kPad: return SimplifyPad(PadOp(op));
    default: return nullptr;
  }
}

bool AlwaysPasses(CheckElementsOp check) {
  Value* x = BaseOf(check.elements());
  const auto passes = [&](const Dim& element) {
    return InRange(element, check.low(), check.end()) == 1;
  };
  if (x->MadeBy<IotaOp>()) return passes(ViewIndicesWithin(x->dims()).front());
  if (const std::optional<Dims> elements = AsDims(x)) return std::ranges::all_of(*elements, passes);
  const auto constant = x->MadeBy<ConstantOp>();
  if (!constant) return false;
  for (int64_t i = *StaticElementCount(x->type); i-- > 0;) {
    if (!passes(constant.At(i).ToInt())) return false;
  }
  return true;
}

}  // namespace

std::optional<Bundle> ApplyRewriteRules(Builder& builder, const Op& op) {
  if (IsFusible(op.kind)) {
    Value* simpler = SimplifyTensorOp(builder, op);
    if (simpler == nullptr) simpler = SinkTranspose(builder, op);
    return simpler ? std::optional(Bundle{{simpler}}) : std::nullopt;
  }
  if (const auto check = op.As<CheckElementsOp>(); check && AlwaysPasses(check)) return Bundle{};
  if (const auto let = op.As<LetOp>(); let && let.value().complexity() <= 1)
    return Bundle{.dims = {let.value()}};
  if (const auto tag = op.As<TagOp>()) {
    if (const auto pack = tag.record()->MadeBy<PackOp>()) return Bundle{.dims = {pack.tag()}};
  }
  if (const auto length = op.As<ListLengthOp>()) {
    if (const auto pack = length.record()->MadeBy<PackOp>())
      return Bundle{.dims = {Count(pack.fields())}};
  }
  return std::nullopt;
}

}  // namespace limber::ir
