#include "compiler/target_info.h"

#include <cmath>

#include "compiler/ops/attention.h"
#include "ir/analysis.h"
#include "ir/core/dim_math.h"

namespace limber {
namespace {

// Short transforms are faster as products with the DFT's matrix. A prime factor above 7 makes the
// FFT several times slower, so it then takes longer ones to gain.
bool SuitsFft(const Dim& length) {
  if (!length.is_constant()) return true;
  int64_t rest = length.constant();
  if (rest < 128) return false;
  for (const int factor : {2, 3, 5, 7}) {
    while (rest % factor == 0) rest /= factor;
  }
  return rest == 1 || length.constant() >= 384;
}

// The scores of a few queries, as in a decoder's step, take little memory, and as plain products
// they stay open to the passes over loops.
constexpr int64_t kLeastTiledQueries = 8;

ir::Value* TakeAttention(ir::Builder& builder, ir::AttentionOp attention) {
  const Dims& queries = attention.queries()->dims();
  if (queries.size() < 2 || Less(queries[queries.size() - 2], kLeastTiledQueries) == 1 ||
      ir::IsConstant(attention.keys()) || ir::IsConstant(attention.values()))
    return nullptr;
  return builder.CreateOne(ir::MixOp::Make(ops::ScoresOf(builder, attention), attention.values(),
                                           attention.zeroes_nan()),
                           attention.result()->type);
}

ir::Value* TakeFourier(ir::Builder& builder, ir::FourierOp fourier) {
  if (!SuitsFft(fourier.length())) return nullptr;
  const absl::Span<const Dim> dims = fourier.signal()->dims();
  const Dims parameters = {Product(dims.first(dims.size() - 2)),
                           dims[dims.size() - 2],
                           dims.back(),
                           fourier.length(),
                           fourier.bins(),
                           fourier.is_inverse()};
  return builder.CreateOne(ir::RoutineOp::Make(Routine::kFourier, {fourier.signal()}, parameters),
                           fourier.result()->type);
}

ir::Value* TakeOnCpu(ir::Builder& builder, const ir::Op& composite) {
  if (const auto attention = composite.As<ir::AttentionOp>())
    return TakeAttention(builder, attention);
  if (const auto fourier = composite.As<ir::FourierOp>()) return TakeFourier(builder, fourier);
  return nullptr;
}

ir::Value* TakeNothing(ir::Builder& /*builder*/, const ir::Op& /*composite*/) { return nullptr; }

constexpr TargetInfo kCpu = {.target = vm::Target::kCpu,
                             .rows_in_chunk = 192,
                             .elements_in_chunk = 1 << 20,
                             .paired_weight_bytes = {1 << 10, 768 << 10},
                             .joins_paired_loops = false,
                             .least_narrow_elements = 4096,
                             .least_screened_elements = 1 << 16,
                             .least_product_depth = 16,
                             .least_folded_size = 32,
                             .products_per_transform = 40,
                             .packs_float32 = true,
                             .take = TakeOnCpu};

constexpr TargetInfo kCuda = {
    .target = vm::Target::kCuda,
    .rows_in_chunk = 32768,
    .elements_in_chunk = 1 << 26,
    .paired_weight_bytes = {1, 12 << 20},  // Both then fit the blocks' shared memory.
    .joins_paired_loops = true,
    .least_narrow_elements = 4096,
    .least_screened_elements = INT64_MAX,  // It would wait for the device.
    .least_product_depth = 16,
    .least_folded_size = 32,
    .products_per_transform = HUGE_VAL,  // Memory is the limit.
    .packs_float32 = false,
    .take = TakeNothing};

}  // namespace

const TargetInfo& TargetInfo::Of(vm::Target target) {
  return target == vm::Target::kCuda ? kCuda : kCpu;
}

}  // namespace limber
