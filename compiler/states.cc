#include "compiler/states.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "ir/analysis.h"
#include "support/status.h"
#include "support/text.h"

namespace limber {
namespace {

using ir::Op;

absl::Status NoSuchPort(const std::vector<NamedSpec>& ports, const char* kind,
                        const std::string& name) {
  const auto quote = [](std::string* out, const NamedSpec& port) { *out += Quoted(port.name); };
  return Invalid("the model has no ", kind, " ", Quoted(name), " for a state; it has ",
                 ports.empty() ? "none" : absl::StrJoin(ports, ", ", quote));
}

// What each `*` of the pattern stands for in the name: the shortest text, but for the last.
std::optional<std::vector<absl::string_view>> Match(absl::string_view name,
                                                    absl::string_view pattern) {
  const std::vector<absl::string_view> fixed = absl::StrSplit(pattern, '*');
  std::vector<absl::string_view> free;
  if (fixed.size() == 1) return name == pattern ? std::optional(free) : std::nullopt;
  if (!absl::ConsumePrefix(&name, fixed.front()) || !absl::ConsumeSuffix(&name, fixed.back()))
    return std::nullopt;
  for (size_t f = 1; f + 1 < fixed.size(); ++f) {
    const size_t at = name.find(fixed[f]);
    if (at == absl::string_view::npos) return std::nullopt;
    free.push_back(name.substr(0, at));
    name.remove_prefix(at + fixed[f].size());
  }
  free.push_back(name);
  return free;
}

// For each input that is tied, by its number, the name of its output.
absl::StatusOr<std::map<int, std::string>> Expand(const std::map<std::string, std::string>& ties,
                                                  const std::vector<NamedSpec>& inputs) {
  std::map<int, std::string> outputs;
  for (const auto& [from, to] : ties) {
    const auto named = std::ranges::find(inputs, from, &NamedSpec::name);
    if (named != inputs.end()) {
      outputs[static_cast<int>(named - inputs.begin())] = to;
      continue;
    }
    if (std::ranges::none_of(inputs, [&](const NamedSpec& x) { return NameFits(x.name, from); }))
      return NoSuchPort(inputs, "input", from);
    if (std::ranges::count(from, '*') != std::ranges::count(to, '*'))
      return Invalid("the patterns ", Quoted(from), " and ", Quoted(to), " need as many '*'");
    const std::vector<absl::string_view> fixed = absl::StrSplit(to, '*');
    for (int i = 0; i < Count(inputs); ++i) {
      const auto free = Match(inputs[i].name, from);
      if (!free || ties.contains(inputs[i].name)) continue;
      std::string output(fixed[0]);
      for (size_t f = 1; f < fixed.size(); ++f) absl::StrAppend(&output, (*free)[f - 1], fixed[f]);
      if (const std::string& other = outputs.try_emplace(i, output).first->second;
          other != output) {
        return Invalid("input ", Quoted(inputs[i].name), " is tied to both ", Quoted(other),
                       " and ", Quoted(output));
      }
    }
  }
  return outputs;
}

absl::Status MarkSetOnce(const std::string& pattern, Signature& signature) {
  bool fits_any = false;
  for (StateSpec& state : signature.states) {
    if (NameFits(signature.inputs[state.input].name, pattern)) state.is_set_once = fits_any = true;
  }
  if (fits_any) return absl::OkStatus();
  return Invalid("the model has no state ", Quoted(pattern), " to set once",
                 "\n  hint: tie its input to an output with --state too");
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

bool NameFits(absl::string_view name, absl::string_view pattern) {
  return Match(name, pattern).has_value();
}

absl::Status TieStates(const std::map<std::string, std::string>& ties,
                       const std::set<std::string>& set_once, ir::Module& module) {
  Signature& signature = module.signature;
  // The random key is last.
  const std::vector<NamedSpec> inputs(signature.inputs.begin(),
                                      signature.inputs.end() - signature.random_key.has_value());
  ASSIGN_OR_RETURN(const auto outputs, Expand(ties, inputs));
  for (const auto& [input, output_name] : outputs) {
    const std::string& input_name = inputs[input].name;
    const auto found = std::ranges::find(signature.outputs, output_name, &NamedSpec::name);
    if (found == signature.outputs.end())
      return NoSuchPort(signature.outputs, "output", output_name);
    const int output = static_cast<int>(found - signature.outputs.begin());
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
  for (const std::string& pattern : set_once) RETURN_IF_ERROR(MarkSetOnce(pattern, signature));
  FindEmptyAxes(module);
  return absl::OkStatus();
}

}  // namespace limber
