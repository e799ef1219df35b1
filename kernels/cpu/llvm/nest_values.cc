#include "kernels/cpu/llvm/nest_values.h"

#include <algorithm>
#include <bit>
#include <cstddef>

#include "kernels/codegen/scalar_fns.h"
#include "kernels/cpu/abi.h"
#include "llvm/Analysis/VectorUtils.h"
#include "llvm/IR/PatternMatch.h"
#include "support/status.h"

namespace limber::kernels::cpu {

using codegen::EmitScalarFn;
using llvm::Value;

NestValues::NestValues(const Kernel& kernel, const std::string& name, llvm::Module& module)
    : kernel_(kernel), free_(FreeVariables(kernel)), e_(module) {
  scope_.nodes.resize(kernel.nodes.size());
  scope_.variables.resize(kernel.extents.size());
  llvm::Function* function = e_.Begin(name, {e_.getPtrTy(), e_.getPtrTy(), e_.getPtrTy()});
  for (size_t b = 0; b < kernel_.buffers.size(); ++b)
    buffers_.push_back(e_.LoadField(e_.getPtrTy(), function->getArg(0), 8 * b));
  for (int p = 0; p < kernel_.num_parameters; ++p)
    parameters_.push_back(e_.LoadField(e_.getInt64Ty(), function->getArg(1), size_t{8} * p));
  Value* patch = function->getArg(2);
  const auto field = [&](size_t offset) { return e_.LoadField(e_.getInt64Ty(), patch, offset); };
  row_begin_ = field(offsetof(Patch, row_begin));
  row_end_ = field(offsetof(Patch, row_end));
  column_begin_ = field(offsetof(Patch, column_begin));
  column_end_ = field(offsetof(Patch, column_end));
  products_ = e_.LoadField(e_.getPtrTy(), patch, offsetof(Patch, products));
  row_stride_ = field(offsetof(Patch, row_stride));
  product_stride_ = field(offsetof(Patch, product_stride));
}

Value* NestValues::Resolve(const Size& size) {
  return size.is_parameter ? parameters_[size.value] : e_.Int(size.value);
}

void NestValues::Nested(absl::FunctionRef<void()> body) {
  Scope outer = scope_;
  body();
  scope_ = std::move(outer);
}

void NestValues::Bind(int variable, Lanes value) {
  scope_.variables[variable] = value;
  scope_.bound |= Only(variable);
}

void NestValues::EmitReady(absl::Span<const int> roots) {
  const auto is_emitted = [&](int n) { return scope_.nodes[n].value != nullptr; };
  for (const int n : MissingNodes(kernel_, roots, is_emitted)) {
    if (is_emitted(n) || !IsReady(n)) continue;
    const Lanes value = Compute(kernel_.nodes[n]);
    scope_.nodes[n] = value;
  }
}

Value* NestValues::AsVector(const Lanes& lanes) {
  Value* spread = e_.Spread(lanes.value, scope_.lanes);
  if (lanes.step == nullptr) return spread;
  Value* steps = e_.CreateLShr(e_.LaneNumbers(e_.getInt64Ty(), scope_.lanes),
                               std::countr_zero<unsigned>(lanes.repeats));
  return e_.CreateAdd(spread, e_.CreateMul(e_.Spread(lanes.step, scope_.lanes), steps));
}

Value* NestValues::LiveMask() {
  return scope_.live_lanes ? e_.FirstLanes(scope_.live_lanes, scope_.lanes) : nullptr;
}

Value* NestValues::Combine(ScalarFn fn, DType type, Value* a, Value* b) {
  return EmitScalarFn(e_, fn, {a, b}, type, type);
}

Lanes NestValues::Compute(const Node& node) {
  switch (node.kind) {
    case NodeKind::kLiteral: return {e_.Literal(Scalar::FromBits(node.type, node.value))};
    case NodeKind::kParameter: return {parameters_[node.value]};
    case NodeKind::kVariable: return scope_.variables[node.value];
    case NodeKind::kApply: return Apply(node);
    case NodeKind::kLoad: return {Load(node.access)};
    case NodeKind::kReduce: return {Reduce(node)};
    case NodeKind::kProduct:
      return {EmitLoad(e_, LocateProduct(node.value, node.type), scope_.lanes)};
  }
  LIMBER_UNREACHABLE();
}

// Sums and multiples of evenly rising indices rise evenly.
std::optional<Lanes> NestValues::ApplyToIndices(const Node& node) {
  Lanes a = scope_.nodes[node.operands.front()];
  Lanes b = scope_.nodes[node.operands.back()];
  if (node.fn == ScalarFn::kLess && a.step && b.is_uniform() &&
      kernel_.nodes[node.operands[0]].type == DType::kU64)
    return Lanes{IsBelow(a, b.value)};
  if (a.step == nullptr) std::swap(a, b);
  if (a.step == nullptr || b.is_vector() || a.repeats * b.repeats != 1) return std::nullopt;
  if (node.fn == ScalarFn::kCast && node.type == DType::kU64) return Lanes{a.value, a.step};
  if (node.fn == ScalarFn::kAdd)
    return Lanes{e_.CreateAdd(a.value, b.value), b.step ? e_.CreateAdd(a.step, b.step) : a.step};
  if (node.fn == ScalarFn::kMul && !b.step)
    return Lanes{e_.CreateMul(a.value, b.value), e_.CreateMul(a.step, b.value)};
  return std::nullopt;
}

// Vectors of integers are divided lane by lane. A run of indices passes at most one multiple of
// a divisor that is no less than its length, so there one division serves all lanes.
std::optional<Lanes> NestValues::DivideRun(const Node& node) {
  const Lanes& run = scope_.nodes[node.operands.front()];
  const Lanes& divisor = scope_.nodes[node.operands.back()];
  if ((node.fn != ScalarFn::kFloorDiv && node.fn != ScalarFn::kFloorMod) ||
      node.type != DType::kI64 || run.step != e_.Int(1) || run.repeats != 1 ||
      !divisor.is_uniform())
    return std::nullopt;
  for (int repeats = 2; repeats < scope_.lanes; repeats *= 2) {
    if (run.is_aligned && node.fn == ScalarFn::kFloorDiv && divisor.value == e_.Int(repeats))
      return Lanes{e_.CreateUDiv(run.value, divisor.value), run.step, repeats};
  }
  llvm::AllocaInst* result = e_.Variable(AsVector(run));
  const auto at_once = [&] {
    Value* rest =
        AsVector({Combine(ScalarFn::kFloorMod, node.type, run.value, divisor.value), run.step});
    Value* wraps = e_.CreateICmpUGE(rest, AsVector(divisor));
    if (node.fn == ScalarFn::kFloorMod)
      return e_.Set(result, e_.CreateSelect(wraps, e_.CreateSub(rest, AsVector(divisor)), rest));
    Value* first = AsVector({Combine(node.fn, node.type, run.value, divisor.value)});
    e_.Set(result, e_.CreateAdd(first, e_.CreateZExt(wraps, first->getType())));
  };
  const auto by_lane = [&] {
    e_.Set(result, Combine(node.fn, node.type, AsVector(run), AsVector(divisor)));
  };
  e_.If(e_.CreateAnd(e_.CreateICmpSGE(divisor.value, e_.Int(scope_.lanes)),
                     e_.CreateICmpSLE(run.value, e_.Int(INT64_MAX - scope_.lanes))),
        at_once, by_lane);
  return Lanes{e_.Get(result)};
}

Lanes NestValues::Apply(const Node& node) {
  if (const std::optional<Lanes> index = ApplyToIndices(node)) return *index;
  if (const std::optional<Lanes> index = DivideRun(node)) return *index;
  const bool uniform =
      std::ranges::all_of(node.operands, [&](int n) { return scope_.nodes[n].is_uniform(); });
  llvm::SmallVector<Value*, 3> operands;
  for (const int n : node.operands)
    operands.push_back(uniform ? scope_.nodes[n].value : AsVector(scope_.nodes[n]));
  return {EmitScalarFn(e_, node.fn, operands, kernel_.nodes[node.operands.back()].type, node.type)};
}

// Without a sign. For a short run, the comparison takes 32 bits a lane and not 64.
Value* NestValues::IsBelow(const Lanes& index, Value* end) {
  namespace match = llvm::PatternMatch;
  if (index.is_uniform()) return e_.CreateICmpULT(index.value, end);
  constexpr int64_t kReach = 1 << 20;
  const auto* step = llvm::dyn_cast_or_null<llvm::ConstantInt>(index.step);
  if (step == nullptr || !step->getValue().ult(kReach / kPanelWidth) ||
      !match::match(end, match::m_CombineOr(match::m_NonNegative(),
                                            match::m_SMax(match::m_Value(), match::m_Zero()))))
    return e_.CreateICmpULT(AsVector(index), e_.Spread(end, scope_.lanes));
  const auto from_first_lane = [&](Value* bound) {
    Value* distance = e_.CreateBinaryIntrinsic(llvm::Intrinsic::ssub_sat, bound, index.value);
    distance = e_.CreateBinaryIntrinsic(llvm::Intrinsic::smax, distance, e_.Int(0));
    distance = e_.CreateBinaryIntrinsic(llvm::Intrinsic::smin, distance, e_.Int(kReach));
    return e_.Spread(e_.CreateTrunc(distance, e_.getInt32Ty()), scope_.lanes);
  };
  Value* offsets = e_.CreateTrunc(AsVector({e_.Int(0), index.step, index.repeats}),
                                  Emitter::VectorOf(e_.getInt32Ty(), scope_.lanes));
  Value* has_begun = e_.CreateICmpSGE(offsets, from_first_lane(e_.Int(0)));
  return e_.CreateAnd(has_begun, e_.CreateICmpSLT(offsets, from_first_lane(end)));
}

Value* NestValues::IsInRange(const Subscript& subscript) {
  return IsBelow(scope_.nodes[subscript.coordinate],
                 Combine(ScalarFn::kMax, DType::kI64, Resolve(subscript.extent), e_.Int(0)));
}

Address NestValues::Locate(const Access& access) {
  Address address = {kernel_.buffers[access.buffer], buffers_[access.buffer],
                     Resolve(access.offset)};
  address.live_lanes = scope_.live_lanes;
  const auto add = [&](Value*& sum, Value* term) { sum = sum ? e_.CreateAdd(sum, term) : term; };
  for (const Subscript& subscript : access.subscripts) {
    const Lanes& coordinate = scope_.nodes[subscript.coordinate];
    Value* stride = Resolve(subscript.stride);
    if (!coordinate.is_vector() && coordinate.repeats == 1) {
      add(address.offset, e_.CreateMul(coordinate.value, stride));
      if (coordinate.step) add(address.step, e_.CreateMul(coordinate.step, stride));
    } else {
      add(address.scattered, e_.CreateMul(AsVector(coordinate), e_.Spread(stride, scope_.lanes)));
    }
    if (IsAlwaysInRange(kernel_, subscript) || std::ranges::count(scope_.in_range, subscript) > 0)
      continue;
    Value* inside = IsInRange(subscript);
    Value*& condition = coordinate.is_uniform() ? address.guard : address.mask;
    condition = condition ? e_.CreateAnd(condition, inside) : inside;
  }
  return address;
}

// The rows of products are padded to whole panels, so they need no mask.
Address NestValues::LocateProduct(int64_t product, DType type) {
  const Lanes& column = scope_.variables[kernel_.rank - 1];
  Value* offset = e_.CreateAdd(e_.CreateMul(product_stride_, e_.Int(product)),
                               e_.CreateMul(row_stride_, e_.CreateSub(scope_.row, row_begin_)));
  offset = e_.CreateAdd(offset, e_.CreateSub(column.value, column_begin_));
  return {type, products_, offset, column.step};
}

// An epilogue takes a short piece of each of a few rows, which no hardware prefetcher follows. So
// it asks for the same rows of the next patch.
void NestValues::PrefetchForNextPatch(const Access& access, const Address& address) {
  const auto follows_rows = [&](const Subscript& subscript) {
    return (free_[subscript.coordinate] & (Only(kernel_.rank - 1) - 1)) != 0;
  };
  if (!kernel_.products.empty() && address.step == e_.Int(1) && !address.scattered &&
      std::ranges::any_of(access.subscripts, follows_rows))
    EmitPrefetch(e_, address, e_.CreateSub(column_end_, column_begin_));
}

// Where neighbouring lanes read the same element, as in a resize, loads each once.
Value* NestValues::LoadRepeated(const Access& access, int coordinate) {
  const int repeats = scope_.nodes[coordinate].repeats;
  const int lanes = scope_.lanes / repeats;
  Value* distinct = nullptr;
  Nested([&] {
    scope_.nodes[coordinate].repeats = 1;
    scope_.lanes = lanes;
    if (Value*& live = scope_.live_lanes)
      live = e_.CreateUDiv(e_.CreateAdd(live, e_.Int(repeats - 1)), e_.Int(repeats));
    distinct = Load(access);
  });
  return e_.CreateShuffleVector(distinct, llvm::createReplicatedMask(repeats, lanes));
}

Value* NestValues::Load(const Access& access) {
  const auto varies = [&](const Subscript& subscript) {
    return !scope_.nodes[subscript.coordinate].is_uniform();
  };
  if (std::ranges::count_if(access.subscripts, varies) == 1) {
    const int coordinate = std::ranges::find_if(access.subscripts, varies)->coordinate;
    if (scope_.nodes[coordinate].repeats > 1) return LoadRepeated(access, coordinate);
  }
  const Address address = Locate(access);
  PrefetchForNextPatch(access, address);
  return EmitLoad(e_, address, scope_.lanes);
}

Value* NestValues::Stored(int node) {
  return scope_.lanes == 0 ? scope_.nodes[node].value : AsVector(scope_.nodes[node]);
}

void NestValues::Execute(const Store& store) {
  const Address address = Locate(store.access);
  PrefetchForNextPatch(store.access, address);
  Value* value = Stored(store.value);
  if (store.combine)
    value = Combine(*store.combine, address.type, EmitLoad(e_, address, scope_.lanes), value);
  EmitStore(e_, address, value);
}

void NestValues::FinishPoint() {
  EmitReady(RootsOf(kernel_));
  for (const Store& store : kernel_.stores) Execute(store);
  if (kernel_.mixing) EmitStore(e_, LocateProduct(0, DType::kF32), Stored(kernel_.mixing->scores));
}

}  // namespace limber::kernels::cpu
