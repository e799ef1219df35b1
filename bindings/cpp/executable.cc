#include <algorithm>

#include "bindings/cpp/internals.h"
#include "bindings/cpp/tensors.h"
#include "limber/limber.h"
#include "support/arithmetic.h"
#include "support/status.h"

namespace limber {
namespace {

std::vector<Port> PortsOf(const std::vector<NamedSpec>& specs, const Signature& signature) {
  std::vector<Port> ports;
  for (const auto& [name, spec] : specs) {
    Port& port = ports.emplace_back(Port{name, ToString(spec, signature), {}, {}});
    if (spec.kind != ValueKind::kTensor) continue;
    port.type = ToElementType(spec.dtype);
    if (spec.has_rank) port.shape.emplace();
    for (size_t axis = 0; spec.has_rank && axis < spec.axes.size(); ++axis)
      port.shape->push_back(std::max<int64_t>(spec.axes[axis].extent, -1));
  }
  return ports;
}

}  // namespace

const std::vector<Port>& Executable::inputs() const { return state_->inputs; }
const std::vector<Port>& Executable::outputs() const { return state_->outputs; }
const std::vector<Port>& Executable::states() const { return state_->states; }
const std::vector<Port>& Executable::defaults() const { return state_->defaults; }

Device Executable::device() const {
  return state_->loaded->device() != nullptr ? Device::kCuda : Device::kCpu;
}

absl::StatusOr<Executable> Internals::Load(vm::Program program, const kernels::Backend& backend) {
  const auto state = std::make_shared<Executable::State>();
  ASSIGN_OR_RETURN(state->loaded, vm::LoadedProgram::Load(std::move(program), backend));
  const Signature& whole = state->loaded->program().signature;
  state->signature = AsCalled(whole);
  state->inputs = PortsOf(state->signature.inputs, whole);
  state->outputs = PortsOf(state->signature.outputs, whole);
  std::vector<NamedSpec> carried;
  for (const StateSpec& tie : whole.states) carried.push_back(whole.inputs[tie.input]);
  state->states = PortsOf(carried, whole);
  state->defaults = PortsOf(NamedInputsOf(whole), whole);
  return Executable(state);
}

const vm::Program& Internals::ProgramOf(const Executable& executable) {
  return executable.state_->loaded->program();
}

const Signature& Internals::SignatureOf(const Executable& executable) {
  return executable.state_->signature;
}

}  // namespace limber
