#include "compiler/target_info.h"

#include <cmath>

#include "compiler/cpu_composites.h"

namespace limber {
namespace {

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
