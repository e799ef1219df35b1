#include "ir/ops.h"

#include <algorithm>

#include "ir/core/dim_math.h"

namespace limber::ir {
namespace {

constexpr int kDimsForEachAxis = 4;

// Leaves the items before `first` alone.
template <typename T>
void KeepFlagged(std::vector<T>& items, const std::vector<bool>& flags, int first = 0) {
  int size = first;
  for (int i = 0; i < Count(flags); ++i) {
    if (flags[i]) items[size++] = items[first + i];
  }
  items.resize(size);
}

Bundle DroppingDims(const Values& values, const Dims& dims, int count) {
  return {values, {dims.begin() + count, dims.end()}};
}

}  // namespace

Op ConvolutionOp::Make(Value* image, Value* weights, int64_t groups,
                       const std::vector<Axis>& axes) {
  Op op = {kKind, {image, weights}, {groups}};
  for (const Axis& axis : axes)
    op.dims.insert(op.dims.end(), {axis.stride, axis.dilation, axis.before, axis.after});
  return op;
}

std::vector<ConvolutionOp::Axis> ConvolutionOp::axes() const {
  std::vector<Axis> axes;
  for (int at = 1; at + kDimsForEachAxis <= Count(op_->dims); at += kDimsForEachAxis)
    axes.push_back({dim(at).constant(), dim(at + 1).constant(), dim(at + 2), dim(at + 3)});
  return axes;
}

// The list has each adjustment's function and the position of the scores among its arguments.
Op AttentionOp::Make(Value* queries, Value* keys, Value* values,
                     const std::vector<Adjustment>& adjustments, bool zeroes_nan) {
  Op op = {kKind, {queries, keys, values}, {zeroes_nan}};
  for (const auto& [fn, arguments] : adjustments) {
    op.attrs.list.push_back(static_cast<int>(fn));
    op.attrs.list.push_back(
        static_cast<int>(std::ranges::find(arguments, nullptr) - arguments.begin()));
    std::ranges::remove_copy(arguments, std::back_inserter(op.operands), nullptr);
  }
  return op;
}

std::optional<std::vector<AttentionOp::Adjustment>> AttentionOp::adjustments() const {
  const std::vector<int>& list = op_->attrs.list;
  std::vector<Adjustment> adjustments;
  int next = kRow.operands.count;
  for (int at = 0; at + 1 < Count(list); at += 2) {
    if (list[at] < 0 || list[at] >= std::ssize(kScalarFns)) return std::nullopt;
    Adjustment& adjustment =
        adjustments.emplace_back(Adjustment{static_cast<ScalarFn>(list[at]), {}});
    for (int i = 0; i < InfoOf(adjustment.fn).arity; ++i) {
      if (i != list[at + 1] && next == Count(op_->operands)) return std::nullopt;
      adjustment.arguments.push_back(i == list[at + 1] ? nullptr : operand(next++));
    }
  }
  return next == Count(op_->operands) ? std::optional(adjustments) : std::nullopt;
}

Block* LoopOp::NewBody(Module& module, const Dim& trip_count) {
  Block* body = module.NewBlock();
  body->params.dims = {module.NewCounter(trip_count)};
  return body;
}

Op LoopOp::Make(const Dim& trip_count, const Dim& condition, const Bundle& first, Block* body) {
  Op op = {
      .kind = kKind, .operands = first.values, .dims = {trip_count, condition}, .regions = {body}};
  op.dims.insert(op.dims.end(), first.dims.begin(), first.dims.end());
  return op;
}

void LoopOp::Yield(Block& body, const Dim& continues, const Bundle& next) {
  body.yields = {.dims = {continues}};
  body.yields.Append(next);
}

Dim LoopOp::is_entered() const { return And(Less(0, trip_count()), condition()); }

Bundle LoopOp::first() const { return DroppingDims(op_->operands, op_->dims, 2); }
Bundle LoopOp::current() const { return DroppingDims(body().params.values, body().params.dims, 1); }
Bundle LoopOp::next() const { return DroppingDims(body().yields.values, body().yields.dims, 1); }

Dim LoopOp::InFirstIteration(const Dim& dim) const {
  return Substituted(dim.Substitute(counter(), 0), current().dims, first().dims);
}

void LoopOp::AddCarries(const Carry<const Bundle>& carries) const {
  op_->operands.insert(op_->operands.end(), carries.first.values.begin(),
                       carries.first.values.end());
  op_->dims.insert(op_->dims.end(), carries.first.dims.begin(), carries.first.dims.end());
  body().params.Append(carries.current);
  body().yields.Append(carries.next);
  AddResults(*op_, carries.last);
}

void LoopOp::KeepCarries(const std::vector<bool>& values, const std::vector<bool>& integers) const {
  for (Values* list :
       {&op_->operands, &body().params.values, &body().yields.values, &op_->results.values})
    KeepFlagged(*list, values);
  KeepFlagged(op_->dims, integers, 2);
  KeepFlagged(body().params.dims, integers, 1);
  KeepFlagged(body().yields.dims, integers, 1);
  KeepFlagged(op_->results.dims, integers);
}

Op UpdateOp::Make(Value* target, Op kernel) {
  kernel.kind = kKind;
  kernel.operands.insert(kernel.operands.begin(), target);
  return kernel;
}

void KeepResults(Op& op, const std::vector<bool>& values, const std::vector<bool>& integers) {
  const auto keep = [&](Bundle& bundle) {
    KeepFlagged(bundle.values, values);
    KeepFlagged(bundle.dims, integers);
  };
  keep(op.results);
  for (Block* region : op.regions) keep(region->yields);
}

void AddToMessage(Op& check, const Message& more) {
  check.attrs.text += more.text();
  check.dims.insert(check.dims.end(), more.arguments().begin(), more.arguments().end());
}

void AddResults(Op& op, const Bundle& results) {
  op.results.Append(results);
  for (Value* result : results.values) result->def = &op;
}

int SlotOf(const Value* value) {
  const Values& results = value->def->results.values;
  return static_cast<int>(std::ranges::find(results, value) - results.begin());
}

}  // namespace limber::ir
