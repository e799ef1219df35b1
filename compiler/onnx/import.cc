#include "compiler/onnx/import.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_join.h"
#include "compiler/fusion/fold.h"
#include "compiler/onnx/defaults.h"
#include "compiler/onnx/graph_importer.h"
#include "compiler/onnx/survey.h"
#include "compiler/ops/boundary.h"
#include "compiler/ops/choice.h"
#include "support/text.h"

namespace limber::onnx {
namespace {

// What the caller gives.
struct Inputs {
  std::vector<ValueId> ids;
  std::vector<NamedSpec> specs;
  std::vector<std::string> weights;  // The names of those that it cannot.
};

absl::StatusOr<Inputs> InputsOf(const Model& model, const ops::Pins& pins,
                                const std::set<ValueId>& weights) {
  Inputs inputs;
  for (int i = 0; i < Count(model.inputs); ++i) {
    if (pins.constants.contains(model.inputs[i].name)) continue;
    inputs.ids.push_back(model.graph.inputs[i]);
    inputs.specs.push_back(model.inputs[i]);
  }
  RETURN_IF_ERROR(ops::PinExtents(pins.extents, inputs.specs));
  for (const DefaultedInput& input : model.defaulted_inputs) {
    const std::string& name = model.value_names[input.id];
    if (pins.constants.contains(name)) continue;
    if (weights.contains(input.id) && !pins.kept_inputs.contains(name)) {
      inputs.weights.push_back(name);
    } else {
      inputs.ids.push_back(input.id);
      inputs.specs.push_back(SpecOf(model, input));
    }
  }
  return inputs;
}

absl::Status BindInputs(const Model& model, const ops::Pins& pins, const Inputs& inputs,
                        ops::Composer& c, Version& root) {
  std::vector<ValueId> all = model.graph.inputs;
  for (const DefaultedInput& input : model.defaulted_inputs) all.push_back(input.id);
  for (const ValueId id : all) {
    if (const auto constant = pins.constants.find(model.value_names[id]);
        constant != pins.constants.end()) {
      root.bindings[id] = {MakeConstant(c, constant->second),
                           Message::Of("an input fixed with --const")};
    }
  }
  for (int i = 0; i < Count(inputs.ids); ++i) {
    ASSIGN_OR_RETURN(const Item item, ops::AddInput(c, inputs.specs[i]));
    root.bindings[inputs.ids[i]] = {item, Message::Of("an input of the model")};
    if (const auto given = model.initializers.find(inputs.ids[i]);
        given != model.initializers.end())
      c.module().signature.defaults.push_back({i, given->second.shape, given->second.data});
  }
  c.module().signature.weights = inputs.weights;
  return absl::OkStatus();
}

// Declares the rank of each input that has none, if the code has turned out to allow only one.
// Says whether there was any.
bool LearnRanks(const ops::Composer& c, const Version& root, Inputs& inputs) {
  bool has_learned = false;
  for (int i = 0; i < Count(inputs.ids); ++i) {
    ValueSpec& spec = inputs.specs[i].spec;
    const Item item = Narrowed(c, root.bindings.at(inputs.ids[i]).item);
    if (spec.kind != ValueKind::kTensor || spec.has_rank || !item.is_tensor()) continue;
    spec = {.dtype = spec.dtype, .axes = std::vector<AxisSpec>(item.rank)};
    has_learned = true;
  }
  return has_learned;
}

// Each version wraps its outputs in records, and then they all agree.
absl::Status YieldOutputs(const Model& model, ops::Composer& c, GraphImporter& importer,
                          Version& root) {
  const ValueId first_record = Count(model.value_names);
  std::vector<std::optional<ValueSpec>> specs(model.graph.outputs.size());
  importer.ForEachLeaf(root, [&](Version& leaf) {
    for (int i = 0; i < Count(specs); ++i) {
      c.Enter({.subject = absl::StrCat("output ", Quoted(model.output_names[i]))});
      const Item item = importer.Lookup(leaf, model.graph.outputs[i]).item;
      specs[i] = ops::WidenSpec(c, specs[i], ops::SpecOf(item));
      leaf.bindings[first_record + i] = {Item::Object(ops::ToRecord(c, item)), {}};
    }
  });
  importer.Rejoin(
      root, [&](ValueId id) { return id >= first_record; }, GraphImporter::Joining::kAnyRanks);
  if (root.failure) return root.failure->ToStatus();
  for (int i = 0; i < Count(specs); ++i) {
    c.module().signature.outputs.push_back({model.output_names[i], *specs[i]});
    root.scope->block->yields.values.push_back(root.bindings.at(first_record + i).item.value);
  }
  return absl::OkStatus();
}

absl::StatusOr<ir::Module> ImportWith(const Model& model, const ops::Pins& pins, Inputs inputs,
                                      std::vector<std::string>& warnings) {
  ir::Module module;
  ops::Composer c(&module, {.folder = fusion::FoldConstant});
  RETURN_IF_ERROR(CheckOps(model, c));
  Version root = {nullptr, c.NewScope(nullptr)};
  c.set_scope(root.scope);
  module.functions.push_back({"main", root.scope->block});
  RETURN_IF_ERROR(BindInputs(model, pins, inputs, c, root));
  GraphImporter importer(model, c);
  importer.Import(model.graph, root);
  RETURN_IF_ERROR(YieldOutputs(model, c, importer, root));
  c.set_scope(root.scope);
  if (LearnRanks(c, root, inputs)) return ImportWith(model, pins, std::move(inputs), warnings);
  warnings.insert(warnings.end(), c.warnings().begin(), c.warnings().end());
  return module;
}

}  // namespace

std::vector<NamedSpec> AllInputs(const Model& model) {
  std::vector<NamedSpec> inputs = model.inputs;
  for (const DefaultedInput& input : model.defaulted_inputs) inputs.push_back(SpecOf(model, input));
  return inputs;
}

absl::StatusOr<ir::Module> Import(const Model& model, const ops::Pins& pins,
                                  std::vector<std::string>& warnings) {
  std::set<ValueId> weights = FindWeights(model);
  ASSIGN_OR_RETURN(const Inputs inputs, InputsOf(model, pins, weights));
  absl::StatusOr<ir::Module> module = ImportWith(model, pins, inputs, warnings);
  if (module.ok()) return module;

  // Some ops need an operand to be a constant.
  for (const DefaultedInput& input : model.defaulted_inputs) weights.insert(input.id);
  ASSIGN_OR_RETURN(const Inputs fewer, InputsOf(model, pins, weights));
  if (fewer.ids == inputs.ids) return module;
  const absl::string_view reason = module.status().message();
  ASSIGN_OR_RETURN(ir::Module without_defaults, ImportWith(model, pins, fewer, warnings));
  warnings.push_back(absl::StrCat("the model's defaults are compiled as constants, or else ",
                                  reason.substr(0, reason.find('\n'))));
  return without_defaults;
}

}  // namespace limber::onnx
