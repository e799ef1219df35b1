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

void CarriedState::Reset() {
  for (const vm::Ref& record : records_) heap_.Release(record);
  records_.clear();
}

absl::StatusOr<std::vector<Value>> CarriedState::Get() const {
  std::vector<Value> values;
  for (int s = 0; s < Count(records_); ++s) {
    const StateSpec& state = signature_.states[s];
    ASSIGN_OR_RETURN(
        Value value,
        marshaller_.FromRecord(records_[s], signature_.inputs[state.input].spec, Device::kCpu));
    if (const int axis = state.growing_axis.value_or(0); axis != 0) {
      std::vector<int64_t> stored = value.tensor()->shape();
      std::rotate(stored.begin(), stored.begin() + axis, stored.begin() + axis + 1);
      value = MoveAxis(Reshaped(*value.tensor(), stored), 0, axis);
    }
    values.push_back(std::move(value));
  }
  return values;
}

absl::StatusOr<vm::Ref> CarriedState::Store(const StateSpec& state, const Value& value) const {
  const NamedSpec& input = signature_.inputs[state.input];
  // This checks the value, which must come before it is rearranged.
  ASSIGN_OR_RETURN(vm::Ref record, marshaller_.ToRecord(value, input));
  std::optional<Value> rearranged;
  if (const int axis = state.growing_axis.value_or(0); axis != 0) {
    heap_.Release(record);
    const Tensor& tensor = *value.tensor();
    if (tensor.device() != Device::kCpu)
      return Invalid("state ", Quoted(input.name), " must be given in the host's memory");
    rearranged = Reshaped(MoveAxis(tensor, axis, 0), tensor.shape());
    ASSIGN_OR_RETURN(record, marshaller_.ToRecord(*rearranged, input));
  }
  absl::Status kept = marshaller_.placement().Keep(vm::AsRecord(record)->fields()[0]);
  if (kept.ok()) return record;
  heap_.Release(record);
  return kept;
}

absl::Status CarriedState::Set(absl::Span<const Value> values) {
  if (!values.empty() && values.size() != signature_.states.size()) {
    return Invalid("the model has ", Plural(signature_.states.size(), "state"), ", but was given ",
                   values.size());
  }
  std::vector<vm::Ref> records;
  const absl::Cleanup release = [&] {
    for (const vm::Ref& record : records) heap_.Release(record);
  };
  for (int s = 0; s < Count(values); ++s) {
    ASSIGN_OR_RETURN(records.emplace_back(), Store(signature_.states[s], values[s]));
  }
  records_.swap(records);
  return absl::OkStatus();
}

absl::StatusOr<vm::Ref> CarriedState::First(const StateSpec& state,
                                            absl::Span<const vm::Ref> inputs) const {
  const auto fallback = std::ranges::find(signature_.defaults, state.input, &DefaultSpec::input);
  if (fallback != signature_.defaults.end()) return Store(state, TensorOf(*fallback, signature_));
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
  return Store({state.input, state.output},
               Tensor(ToElementType(spec.dtype), shape, zeros.get(), bytes));
}

absl::Status CarriedState::Lend(std::vector<vm::Ref>& inputs) {
  for (int s = 0; s < Count(signature_.states); ++s) {
    const StateSpec& state = signature_.states[s];
    ASSIGN_OR_RETURN(inputs[state.input],
                     records_.empty() ? First(state, inputs) : vm::Heap::Share(records_[s]));
  }
  return absl::OkStatus();
}

absl::Status CarriedState::Prepare(absl::Span<const vm::Ref> outputs) const {
  for (const StateSpec& state : signature_.states) {
    if (state.is_set_once && !records_.empty()) continue;
    const auto& [name, spec] = signature_.inputs[state.input];
    vm::Record* record = vm::AsRecord(outputs[state.output]);
    RETURN_IF_ERROR(CheckTensorRecord(record, spec.dtype));
    if (!ShapeFits(ShapeOf(record), spec)) {
      return Invalid("output ", Quoted(signature_.outputs[state.output].name), " has the shape [",
                     absl::StrJoin(ShapeOf(record), ", "), "], so it cannot become state ",
                     Quoted(name), ", which is ", ToString(spec, signature_));
    }
    RETURN_IF_ERROR(marshaller_.placement().Keep(record->fields()[0]));
  }
  return absl::OkStatus();
}

void CarriedState::Commit(absl::Span<const vm::Ref> outputs) {
  const bool is_first = records_.empty();
  records_.resize(signature_.states.size());
  for (int s = 0; s < Count(records_); ++s) {
    const StateSpec& state = signature_.states[s];
    if (is_first || !state.is_set_once)
      heap_.Assign(records_[s], vm::Heap::Share(outputs[state.output]));
  }
}

void CarriedState::RollBack() {
  for (const vm::Ref& record : records_) heap_.ForgetAppends(vm::AsRecord(record)->fields()[0]);
}

}  // namespace limber
