#include "ir/core/signature.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "ir/core/limits.h"
#include "support/arithmetic.h"
#include "support/status.h"
#include "support/text.h"

namespace limber {

bool Signature::IsStateInput(int input) const {
  return std::ranges::find(states, input, &StateSpec::input) != states.end();
}

bool Signature::IsStateOutput(int output) const {
  return std::ranges::find(states, output, &StateSpec::output) != states.end();
}

std::vector<int> Signature::PositionalInputs() const {
  std::vector<bool> is_positional(inputs.size(), true);
  for (const StateSpec& state : states) is_positional[state.input] = false;
  for (const DefaultSpec& fallback : defaults) is_positional[fallback.input] = false;
  if (random_key) is_positional[*random_key] = false;
  std::vector<int> positional;
  for (int i = 0; i < Count(inputs); ++i) {
    if (is_positional[i]) positional.push_back(i);
  }
  return positional;
}

Signature AsCalled(const Signature& signature) {
  Signature rest = {{}, {}, signature.adts, signature.constraints};
  for (const int input : signature.PositionalInputs())
    rest.inputs.push_back(signature.inputs[input]);
  for (int i = 0; i < Count(signature.outputs); ++i) {
    if (!signature.IsStateOutput(i)) rest.outputs.push_back(signature.outputs[i]);
  }
  return rest;
}

std::vector<NamedSpec> NamedInputsOf(const Signature& signature) {
  std::vector<NamedSpec> named;
  for (const DefaultSpec& fallback : signature.defaults) {
    if (!signature.IsStateInput(fallback.input)) named.push_back(signature.inputs[fallback.input]);
  }
  return named;
}

absl::Status CheckIsNoWeight(const Signature& signature, const std::string& name) {
  if (std::ranges::count(signature.weights, name) == 0) return absl::OkStatus();
  return Invalid("input ", Quoted(name),
                 " cannot be given, since it was taken for a weight and compiled as a constant\n"
                 "  hint: compile with --keep-input ",
                 Printable(name), ", or with keep_inputs in Python and C++");
}

bool ShapeFits(absl::Span<const int64_t> shape, const ValueSpec& spec) {
  if (!spec.has_rank) return shape.size() <= kMaxRank;
  return std::ranges::equal(shape, spec.axes, [](int64_t extent, const AxisSpec& axis) {
    return axis.extent < 0 || axis.extent == extent;
  });
}

std::string ToString(const ValueSpec& spec, const Signature& signature) {
  switch (spec.kind) {
    case ValueKind::kList: return absl::StrCat("list<", ToString(spec.element[0], signature), ">");
    case ValueKind::kOptional:
      return absl::StrCat("optional<", ToString(spec.element[0], signature), ">");
    case ValueKind::kAdt: return Printable(signature.adts[spec.adt].name);
    case ValueKind::kTensor: break;
  }
  const auto format = [](std::string* out, const AxisSpec& axis) {
    *out += axis.extent >= 0     ? absl::StrCat(axis.extent)
            : axis.label.empty() ? "?"
                                 : Printable(axis.label);
  };
  return absl::StrCat(NameOf(spec.dtype), "[",
                      spec.has_rank ? absl::StrJoin(spec.axes, ", ", format) : "...", "]");
}

}  // namespace limber
