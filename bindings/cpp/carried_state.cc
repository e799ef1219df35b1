#include "bindings/cpp/carried_state.h"

#include <algorithm>
#include <cstdlib>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_join.h"
#include "bindings/cpp/tensors.h"
#include "ir/core/limits.h"
#include "support/arithmetic.h"
#include "support/status.h"
#include "support/text.h"

namespace limber {
namespace {

absl::Span<const int64_t> ShapeOf(vm::Record* record) {
  return {record->integers(), static_cast<size_t>(record->num_integers)};
}

// The extent of an input's axis that has this name, or else 1.
int64_t ExtentNamed(const std::string& label, const Signature& signature,
                    absl::Span<const vm::Ref> inputs) {
  for (int i = 0; i < Count(inputs) && !label.empty(); ++i) {
    const ValueSpec& spec = signature.inputs[i].spec;
    const auto axis = std::ranges::find(spec.axes, label, &AxisSpec::label);
    if (spec.kind == ValueKind::kTensor && axis != spec.axes.end() && !signature.IsStateInput(i))
      return vm::AsRecord(inputs[i])->integers()[axis - spec.axes.begin()];
  }
  return 1;
}

}  // namespace

absl::StatusOr<vm::Ref> CarriedState::RecordOf(const Shaped& tensor, vm::Heap& heap) {
  const int rank = Count(tensor.shape);
  const vm::Ref ref = heap.NewRecord(rank, 1, rank);
  vm::Record* record = vm::AsRecord(ref);
  if (record == nullptr) return heap.OutOfMemory();
  record->fields()[0] = vm::Heap::Share(tensor.elements.ref());
  std::ranges::copy(tensor.shape, record->integers());
  return ref;
}

absl::StatusOr<std::vector<Value>> CarriedState::Get(const Marshaller& marshaller) const {
  std::vector<Value> values;
  for (int s = 0; s < Count(tensors_); ++s) {
    const StateSpec& state = signature_.states[s];
    ASSIGN_OR_RETURN(const vm::Ref record, RecordOf(tensors_[s], marshaller.heap()));
    const absl::Cleanup release = [&] { marshaller.heap().Release(record); };
    ASSIGN_OR_RETURN(Value value, marshaller.FromRecord(record, signature_.inputs[state.input].spec,
                                                        Device::kCpu));
    if (const int axis = state.growing_axis.value_or(0); axis != 0) {
      std::vector<int64_t> stored = value.tensor()->shape();
      std::rotate(stored.begin(), stored.begin() + axis, stored.begin() + axis + 1);
      value = MoveAxis(Reshaped(*value.tensor(), stored), 0, axis);
    }
    values.push_back(std::move(value));
  }
  return values;
}

absl::StatusOr<vm::Ref> CarriedState::Store(const Marshaller& marshaller, const StateSpec& state,
                                            const Value& value) const {
  const NamedSpec& input = signature_.inputs[state.input];
  vm::Heap& heap = marshaller.heap();
  // This checks the value, which must come before it is rearranged.
  ASSIGN_OR_RETURN(vm::Ref record, marshaller.ToRecord(value, input));
  std::optional<Value> rearranged;
  if (const int axis = state.growing_axis.value_or(0); axis != 0) {
    heap.Release(record);
    const Tensor& tensor = *value.tensor();
    if (tensor.device() != Device::kCpu)
      return Invalid("state ", Quoted(input.name), " must be given in the host's memory");
    rearranged = Reshaped(MoveAxis(tensor, axis, 0), tensor.shape());
    ASSIGN_OR_RETURN(record, marshaller.ToRecord(*rearranged, input));
  }
  if (heap.Own(vm::AsRecord(record)->fields()[0])) return record;
  heap.Release(record);
  return heap.OutOfMemory();
}

absl::StatusOr<vm::Ref> CarriedState::First(const Marshaller& marshaller, const StateSpec& state,
                                            absl::Span<const vm::Ref> inputs) const {
  const auto fallback = std::ranges::find(signature_.defaults, state.input, &DefaultSpec::input);
  if (fallback != signature_.defaults.end())
    return Store(marshaller, state, TensorOf(*fallback, signature_));
  const auto& [name, spec] = signature_.inputs[state.input];
  std::vector<int64_t> shape;
  for (const AxisSpec& axis : spec.axes) {
    const bool grows = std::ranges::count(state.empty_axes, Count(shape)) > 0;
    shape.push_back(axis.extent >= 0 ? axis.extent
                    : grows          ? 0
                                     : ExtentNamed(axis.label, signature_, inputs));
  }
  const int64_t bytes = CheckedProduct(shape, SizeOf(spec.dtype)).value_or(INT64_MAX);
  const std::unique_ptr<void, decltype(&std::free)> zeros(
      bytes <= kMaxTensorBytes ? std::calloc(bytes + 1, 1) : nullptr, std::free);
  if (zeros == nullptr)
    return absl::ResourceExhaustedError("out of memory for state " + Quoted(name));
  // Zeros lie alike along any axis.
  return Store(marshaller, {state.input, state.output},
               Tensor(ToElementType(spec.dtype), shape, zeros.get(), bytes));
}

absl::Status CarriedState::Lend(const Marshaller& marshaller, std::vector<vm::Ref>& inputs) {
  vm::Heap& heap = marshaller.heap();
  for (int s = 0; s < Count(signature_.states); ++s) {
    const StateSpec& state = signature_.states[s];
    if (tensors_.empty()) {
      ASSIGN_OR_RETURN(inputs[state.input], First(marshaller, state, inputs));
      continue;
    }
    if (!heap.pool().Charge(tensors_[s].elements.counted_bytes())) return heap.OutOfMemory();
    charged_bytes_ += tensors_[s].elements.counted_bytes();
    ASSIGN_OR_RETURN(inputs[state.input], RecordOf(tensors_[s], heap));
  }
  return absl::OkStatus();
}

absl::Status CarriedState::AddNext(const Marshaller& marshaller, const vm::Ref& elements,
                                   absl::Span<const int64_t> shape) {
  // With this room, nothing throws while the run holds a tensor that is not yet in the list.
  next_.reserve(signature_.states.size());
  decltype(Shaped::shape) extents(shape.begin(), shape.end());
  const bool grows = signature_.states[next_.size()].growing_axis.has_value();
  std::optional<vm::KeptTensor> kept =
      vm::KeptTensor::Of(elements, grows, marshaller.heap(), marshaller.placement().device());
  if (!kept) return marshaller.heap().OutOfMemory();
  next_.push_back({*std::move(kept), std::move(extents)});
  return absl::OkStatus();
}

absl::Status CarriedState::Prepare(const Marshaller& marshaller,
                                   absl::Span<const vm::Ref> outputs) {
  for (int s = 0; s < Count(signature_.states); ++s) {
    const StateSpec& state = signature_.states[s];
    if (state.is_set_once && !tensors_.empty()) {
      RETURN_IF_ERROR(AddNext(marshaller, tensors_[s].elements.ref(), tensors_[s].shape));
      continue;
    }
    const auto& [name, spec] = signature_.inputs[state.input];
    vm::Record* record = vm::AsRecord(outputs[state.output]);
    RETURN_IF_ERROR(CheckTensorRecord(record, spec.dtype));
    if (!ShapeFits(ShapeOf(record), spec)) {
      return Invalid("output ", Quoted(signature_.outputs[state.output].name), " has the shape [",
                     absl::StrJoin(ShapeOf(record), ", "), "], so it cannot become state ",
                     Quoted(name), ", which is ", ToString(spec, signature_));
    }
    RETURN_IF_ERROR(AddNext(marshaller, record->fields()[0], ShapeOf(record)));
  }
  return absl::OkStatus();
}

absl::Status CarriedState::Prepare(const Marshaller& marshaller, absl::Span<const Value> values) {
  if (!values.empty() && values.size() != signature_.states.size()) {
    return Invalid("the model has ", Plural(signature_.states.size(), "state"), ", but was given ",
                   values.size());
  }
  for (int s = 0; s < Count(values); ++s) {
    ASSIGN_OR_RETURN(const vm::Ref ref, Store(marshaller, signature_.states[s], values[s]));
    const absl::Cleanup release = [&] { marshaller.heap().Release(ref); };
    RETURN_IF_ERROR(
        AddNext(marshaller, vm::AsRecord(ref)->fields()[0], ShapeOf(vm::AsRecord(ref))));
  }
  return absl::OkStatus();
}

void CarriedState::Conclude(bool moves_on, vm::Heap& heap) {
  heap.pool().Refund(std::exchange(charged_bytes_, 0));
  for (const Shaped& tensor : tensors_) heap.DropMirror(tensor.elements.ref());
  if (moves_on) tensors_.swap(next_);
  for (Shaped& dropped : next_) dropped.elements.Release(&heap);
  next_.clear();
  for (const Shaped& tensor : tensors_) heap.ForgetAppends(tensor.elements.ref());
}

}  // namespace limber
