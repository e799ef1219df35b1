#include "compiler/states.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_join.h"
#include "ir/analysis.h"
#include "support/status.h"
#include "support/text.h"

namespace limber {
namespace {

using ir::Op;

absl::StatusOr<int> FindPort(const std::vector<NamedSpec>& ports, const char* kind,
                             const std::string& name) {
  const auto found = std::ranges::find(ports, name, &NamedSpec::name);
  if (found != ports.end()) return static_cast<int>(found - ports.begin());
  const auto quote = [](std::string* out, const NamedSpec& port) { *out += Quoted(port.name); };
  return Invalid("the model has no ", kind, " ", Quoted(name), " for a state; it has ",
                 ports.empty() ? "none" : absl::StrJoin(ports, ", ", quote));
}

bool CanFeed(const ValueSpec& output, const ValueSpec& input) {
  const auto may_agree = [](const AxisSpec& a, const AxisSpec& b) {
    return a.extent < 0 || b.extent < 0 || a.extent == b.extent;
  };
  return output.kind == ValueKind::kTensor && input.kind == ValueKind::kTensor &&
         output.dtype == input.dtype &&
         (!output.has_rank || std::ranges::equal(output.axes, input.axes, may_agree));
}

// Whether the code concatenates anything along this axis of an input, in a branch or a loop too.
bool IsExtended(const ir::Block& main, int input, int axis) {
  ir::Definitions lengths;
  bool is_extended = false;
  ir::ForEachOp(main, [&](const Op& op) {
    const auto unpack = op.As<ir::UnpackOp>();
    if (unpack && unpack.record() == main.params.values[input])
      lengths.Add(unpack->results.dims[axis].symbol());
    const auto loop = op.As<ir::LoopOp>();
    for (int slot = 0; loop && slot < loop.num_integers(); ++slot) {
      const ir::Carry<Dim> carry = loop.integer(slot);
      if (lengths.UsedBy(carry.first)) lengths.Add(carry.current.symbol());
    }
    const auto concat = op.As<ir::ConcatOp>();
    is_extended |= concat && lengths.UsedBy(concat.result()->dims()[concat.axis()]);
  });
  return is_extended;
}

// Axes with one name start alike.
void FindEmptyAxes(ir::Module& module) {
  std::set<std::string> labels;
  for (const bool is_by_label : {false, true}) {
    for (StateSpec& state : module.signature.states) {
      const std::vector<AxisSpec>& axes = module.signature.inputs[state.input].spec.axes;
      for (int a = 0; a < Count(axes); ++a) {
        if (axes[a].extent >= 0 || std::ranges::count(state.empty_axes, a) > 0) continue;
        if (is_by_label ? labels.contains(axes[a].label)
                        : IsExtended(*module.functions[0].body, state.input, a)) {
          state.empty_axes.push_back(a);
          if (!axes[a].label.empty()) labels.insert(axes[a].label);
        }
      }
    }
  }
}

}  // namespace

absl::Status TieStates(const std::map<std::string, std::string>& ties, ir::Module& module) {
  Signature& signature = module.signature;
  // The random key is last.
  const std::vector<NamedSpec> inputs(signature.inputs.begin(),
                                      signature.inputs.end() - signature.random_key.has_value());
  for (const auto& [input_name, output_name] : ties) {
    ASSIGN_OR_RETURN(const int input, FindPort(inputs, "input", input_name));
    ASSIGN_OR_RETURN(const int output, FindPort(signature.outputs, "output", output_name));
    const ValueSpec& taken = signature.inputs[input].spec;
    const ValueSpec& given = signature.outputs[output].spec;
    if (!taken.has_rank) {
      return Invalid("input ", Quoted(input_name), " cannot be a state, since it has no declared ",
                     "shape\n  hint: give it one when you export; every size may be left open");
    }
    if (!CanFeed(given, taken)) {
      return Invalid("a state must be one kind of tensor, but input ", Quoted(input_name), " is ",
                     ToString(taken, signature), " and output ", Quoted(output_name), " is ",
                     ToString(given, signature));
    }
    if (signature.IsStateOutput(output))
      return Invalid("output ", Quoted(output_name), " is tied to two inputs");
    signature.states.push_back({input, output});
  }
  std::ranges::sort(signature.states, {}, &StateSpec::input);
  FindEmptyAxes(module);
  return absl::OkStatus();
}

}  // namespace limber
