#include "compiler/onnx/import.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_join.h"
#include "compiler/fusion/fold.h"
#include "compiler/onnx/graph_importer.h"
#include "compiler/onnx/survey.h"
#include "compiler/ops/boundary.h"
#include "support/text.h"

namespace limber::onnx {
namespace {

absl::Status BindInputs(const Model& model, const ops::Pins& pins, ops::Composer& c,
                        Version& root) {
  std::vector<NamedSpec> inputs;
  std::vector<ValueId> ids;
  for (int i = 0; i < Count(model.graph.inputs); ++i) {
    const ValueId id = model.graph.inputs[i];
    if (const auto constant = pins.constants.find(model.value_names[id]);
        constant != pins.constants.end()) {
      root.bindings[id] = {MakeConstant(c, constant->second),
                           Message::Of("an input fixed with --const")};
    } else {
      inputs.push_back(model.inputs[i]);
      ids.push_back(id);
    }
  }
  RETURN_IF_ERROR(ops::PinExtents(pins.extents, inputs));
  for (int i = 0; i < Count(inputs); ++i) {
    ASSIGN_OR_RETURN(const Item item, ops::AddInput(c, inputs[i]));
    root.bindings[ids[i]] = {item, Message::Of("an input of the model")};
  }
  return absl::OkStatus();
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
  importer.Rejoin(root, [&](ValueId id) { return id >= first_record; });
  if (root.failure) return root.failure->ToStatus();
  for (int i = 0; i < Count(specs); ++i) {
    c.module().signature.outputs.push_back({model.output_names[i], *specs[i]});
    root.scope->block->yields.values.push_back(root.bindings.at(first_record + i).item.value);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ir::Module> Import(const Model& model, const ops::Pins& pins,
                                  std::vector<std::string>& warnings) {
  ir::Module module;
  ops::Composer c(&module, {.folder = fusion::FoldConstant});
  RETURN_IF_ERROR(CheckOps(model, c));
  Version root = {nullptr, c.NewScope(nullptr)};
  c.set_scope(root.scope);
  module.functions.push_back({"main", root.scope->block});
  RETURN_IF_ERROR(BindInputs(model, pins, c, root));
  GraphImporter importer(model, c);
  importer.Import(model.graph, root);
  RETURN_IF_ERROR(YieldOutputs(model, c, importer, root));
  warnings.insert(warnings.end(), c.warnings().begin(), c.warnings().end());
  return module;
}

}  // namespace limber::onnx
