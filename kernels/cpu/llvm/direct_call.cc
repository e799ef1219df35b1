#include "kernels/cpu/llvm/direct_call.h"

#include <bit>
#include <cstddef>
#include <numeric>

#include "ir/core/limits.h"
#include "kernels/cpu/map_cost.h"
#include "kernels/footprint.h"
#include "support/arithmetic.h"

namespace limber::kernels::cpu {
namespace {

using codegen::Emitter;
using llvm::Value;

// Within these, no sum or product below can overflow.
constexpr int64_t kMaxDirectExtent = 1 << 24;
constexpr int64_t kMaxDirectStride = 1 << 28;
// Calls are not followed by a look at the deadline, so even work that no thread would share counts.
constexpr int64_t kMaxDirectSteps = 1 << 16;

Value* Resolve(Emitter& e, const Size& size, absl::Span<Value* const> parameters) {
  return size.is_parameter ? parameters[size.value] : e.Int(size.value);
}

// The conditions of one call, as they are gathered.
class Conditions {
 public:
  Conditions(Emitter& e, absl::Span<Value* const> parameters)
      : e_(e), parameters_(parameters), all_(e.getTrue()) {}

  Value* all() const { return all_; }
  void Add(Value* condition) { all_ = e_.CreateAnd(condition, all_); }

  Value* Within(Value* value, int64_t low, int64_t high) {
    Add(e_.CreateICmpULE(e_.CreateSub(value, e_.Int(low)), e_.Int(high - low)));
    return value;
  }
  Value* Extent(const Size& size) {
    return Within(Resolve(e_, size, parameters_), 1, kMaxDirectExtent);
  }

  void LimitProduct(const Kernel& kernel, absl::Span<const int> variables, int64_t limit) {
    Value* product = e_.Int(1);
    for (const int v : variables)
      product = Within(e_.CreateMul(product, Extent(kernel.extents[v])), 0, limit);
  }

  void Contain(const Footprint::Box& box, Value* buffer_bytes) {
    Value* first = Within(Resolve(e_, box.offset, parameters_), 0, kMaxTensorBytes);
    Value* last = first;
    for (const Footprint::Axis& axis : box.axes) {
      Value* stride =
          Within(Resolve(e_, axis.stride, parameters_), -kMaxDirectStride, kMaxDirectStride);
      Value* span = e_.CreateMul(e_.CreateSub(Extent(axis.extent), e_.Int(1)), stride);
      if (axis.stride.is_parameter || axis.stride.value < 0) {
        Value* below = e_.CreateBinaryIntrinsic(llvm::Intrinsic::smin, span, e_.Int(0));
        first = e_.CreateAdd(first, below);
        span = e_.CreateSub(span, below);
      }
      last = e_.CreateAdd(last, span);
    }
    Add(e_.CreateICmpSGE(first, e_.Int(0)));
    Add(e_.CreateICmpSLT(
        last, e_.CreateLShr(buffer_bytes, std::countr_zero<unsigned>(box.element_bytes))));
  }

 private:
  Emitter& e_;
  absl::Span<Value* const> parameters_;
  Value* all_;
};

}  // namespace

Value* EmitCanCallDirectly(Emitter& e, const Kernel& kernel, const Target& target,
                           absl::Span<Value* const> buffer_bytes,
                           absl::Span<Value* const> parameters) {
  Conditions conditions(e, parameters);
  std::vector<int> variables(kernel.rank);
  std::iota(variables.begin(), variables.end(), 0);
  if (kernel.products.empty()) {
    const MapCost cost(kernel);
    variables.insert(variables.end(), cost.point_loops.begin(), cost.point_loops.end());
    conditions.LimitProduct(kernel, variables,
                            2 * MapCost::kMinWorkPerThread / std::max<int64_t>(cost.per_point, 1));
  } else {
    conditions.Extent(kernel.extents[variables.back()]);
    variables.pop_back();
    conditions.LimitProduct(kernel, variables, MaxTileRows(target));
  }
  for (const Node& node : kernel.nodes) {
    if (node.kind == NodeKind::kReduce)
      conditions.LimitProduct(kernel, node.variables, kMaxDirectSteps);
  }
  const Footprint footprint(kernel);
  for (int b = 0; b < Count(buffer_bytes); ++b) {
    if (footprint.static_bytes()[b] > 0)
      conditions.Add(e.CreateICmpSGE(buffer_bytes[b], e.Int(footprint.static_bytes()[b])));
  }
  for (const Footprint::Box& box : footprint.dynamic_boxes()) {
    if (Count(box.axes) > kMaxVariables) return e.getFalse();
    conditions.Contain(box, buffer_bytes[box.buffer]);
  }
  return conditions.all();
}

Value* EmitRows(Emitter& e, const Kernel& kernel, absl::Span<Value* const> parameters) {
  Value* rows = e.Int(1);
  for (int v = 0; v < kernel.rank - 1; ++v)
    rows = e.CreateMul(rows, Resolve(e, kernel.extents[v], parameters));
  return rows;
}

void EmitWholePatch(Emitter& e, const Kernel& kernel, absl::Span<Value* const> parameters,
                    Value* patch) {
  e.CreateStore(EmitRows(e, kernel, parameters), e.Offset(patch, e.Int(offsetof(Patch, row_end))));
  e.CreateStore(Resolve(e, kernel.extents[kernel.rank - 1], parameters),
                e.Offset(patch, e.Int(offsetof(Patch, column_end))));
}

}  // namespace limber::kernels::cpu
