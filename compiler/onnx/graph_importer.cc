#include "compiler/onnx/graph_importer.h"

#include <algorithm>

#include "compiler/onnx/op_table.h"
#include "compiler/ops/branch.h"
#include "support/text.h"

namespace limber::onnx {
namespace {

bool BindsAny(const Version& version, const std::vector<ValueId>& ids) {
  return std::ranges::any_of(ids, [&](ValueId id) { return version.bindings.contains(id); }) ||
         (version.is_split() &&
          (BindsAny(*version.sides[0], ids) || BindsAny(*version.sides[1], ids)));
}

bool MaySplit(const NodeDef& def) { return def.op == "If" || def.op == "Squeeze"; }

// Casts 16-bit float inputs to float32, and gives the type that the first float input had.
std::optional<DType> WidenInputs(ops::Composer& c, std::vector<std::optional<Item>>& inputs) {
  std::optional<DType> first;
  for (std::optional<Item>& input : inputs) {
    if (!input || !IsFloat(input->dtype)) continue;
    if (!first) first = input->dtype;
    if (IsHalf(input->dtype)) input = ops::Widen({c, input->value});
  }
  return first;
}

}  // namespace

void GraphImporter::Import(const Graph& graph, Version& root) {
  absl::flat_hash_map<ValueId, int> last_use;
  for (int n = 0; n < Count(graph.nodes); ++n) {
    for (const ValueId id : graph.nodes[n].inputs) last_use[id] = n;
    for (const ValueId id : graph.nodes[n].captures) last_use[id] = n;
  }
  for (const ValueId id : graph.outputs) last_use[id] = Count(graph.nodes);
  for (int n = 0; n < Count(graph.nodes) && !root.failure; ++n) {
    ImportWhereNeeded(graph.nodes[n], root);
    Rejoin(root, [&](ValueId id) { return last_use.contains(id) && last_use[id] > n; });
  }
}

void GraphImporter::ForEachLeaf(Version& version, absl::FunctionRef<void(Version&)> visit) {
  if (version.failure) return;
  if (version.is_split()) {
    for (const auto& side : version.sides) ForEachLeaf(*side, visit);
    return;
  }
  c_.set_scope(version.scope);
  visit(version);
  if (c_.failed()) version.failure = c_.TakeFailure();
}

Binding GraphImporter::Lookup(const Version& version, ValueId id) {
  for (const Version* holder = &version; holder != nullptr; holder = holder->parent) {
    if (const auto found = holder->bindings.find(id); found != holder->bindings.end())
      return found->second;
  }
  const auto initializer = model_.initializers.find(id);
  if (initializer == model_.initializers.end()) return {};
  return {MakeConstant(c_, initializer->second), Message::Of("a constant")};
}

// A node that needs nothing from the sides of a split is imported once, before it.
void GraphImporter::ImportWhereNeeded(const NodeDef& def, Version& version) {
  if (version.failure) return;
  const auto is_needed = [&](const auto& side) {
    return BindsAny(*side, def.inputs) || BindsAny(*side, def.captures);
  };
  if (!version.is_split() || (!MaySplit(def) && std::ranges::none_of(version.sides, is_needed)))
    return ImportNode(def, version);
  for (const auto& side : version.sides) ImportWhereNeeded(def, *side);
}

void GraphImporter::ImportNode(const NodeDef& def, Version& version) {
  c_.set_scope(version.scope);
  c_.Fail(Call(def, version));
  if (c_.failed()) version.failure = c_.TakeFailure();
}

absl::Status GraphImporter::Call(const NodeDef& def, Version& version) {
  ops::Composer::Context context = {.subject = def.subject, .source = sources_[&def]};
  std::vector<std::optional<Item>> inputs;
  for (const ValueId id : def.inputs) {
    inputs.emplace_back();
    if (id == kOmitted) continue;
    const Binding binding = Lookup(version, id);
    inputs.back() = binding.item;
    if (binding.item.is_tensor())
      context.operands.push_back(
          {Quoted(model_.value_names[id]), binding.item.value, binding.history});
  }
  c_.Enter(std::move(context));
  sources_[&def] = c_.source();

  const OpRow& row = *FindOp(def.op);
  for (int i = 0; i < std::max(row.required_inputs, Count(inputs)); ++i) {
    const bool is_given = i < Count(inputs) && inputs[i];
    if (!is_given && i < row.required_inputs) return Invalid("lacks its input ", i);
    if (is_given && row.takes != Takes::kAnything && !inputs[i]->is_tensor())
      return Invalid("needs a tensor as input ", i, ", but has ", Describe(*inputs[i]));
  }
  const std::optional<DType> float_type =
      row.takes == Takes::kNumbers ? WidenInputs(c_, inputs) : std::nullopt;
  const auto build_body = [&](const Graph& body, const Items& arguments) {
    return BuildBody(body, arguments, version);
  };
  Node node(def, c_, std::move(inputs), build_body);
  RETURN_IF_ERROR(row.import(node));
  if (c_.failed()) return absl::OkStatus();
  if (!node.undecided()) RETURN_IF_ERROR(node.CheckAllAttributesRead());
  if (node.undecided()) {
    if (open_splits_ >= kMaxRankVersions)
      return Unsupported("needs more than ", kMaxRankVersions,
                         " versions of the code for ranks that depend on the data");
    Split(def, version, *node.undecided());
  } else if (node.replacement() != nullptr) {
    Substitute(def, *node.replacement(), version);
  }
  for (int i = 0; i < std::min(Count(node.outputs()), node.num_outputs()); ++i) {
    Item output = node.outputs()[i];
    if (output.rank > kMaxRank)
      return Unsupported("makes a tensor of rank ", output.rank, ", over the limit of ", kMaxRank);
    if (float_type && IsHalf(*float_type) && output.dtype == DType::kF32)
      output = ops::Cast({c_, output.value}, *float_type);
    if (node.Wants(i))
      version.bindings[def.outputs[i]] = {output,
                                          Message::Of("from ", def.subject, node.explanation())};
  }
  return absl::OkStatus();
}

void GraphImporter::Split(const NodeDef& def, Version& version, const Dim& condition) {
  ++open_splits_;
  version.condition = condition;
  version.cause = c_.context();
  version.sides = {
      std::make_unique<Version>(Version{&version, ops::OpenBranch(c_, condition)}),
      std::make_unique<Version>(Version{&version, ops::OpenBranch(c_, Not(condition))})};
  for (const auto& side : version.sides) ImportNode(def, *side);
  const bool is_if = def.op == "If";
  for (const auto& side : version.sides) {
    if (is_if && side->failure && version.parent == nullptr) {
      const std::string reason = side->failure->message.ToString();
      c_.Warn(absl::StrCat("a branch of ", def.subject,
                           " can only fail: ", reason.substr(0, reason.find('\n'))));
    }
  }
}

void GraphImporter::Substitute(const NodeDef& def, const Graph& graph, Version& version) {
  Import(graph, version);
  ForEachLeaf(version, [&](Version& leaf) {
    for (int i = 0; i < Count(def.outputs); ++i) {
      if (def.outputs[i] != kOmitted)
        leaf.bindings[def.outputs[i]] = Lookup(leaf, graph.outputs[i]);
    }
  });
}

Items GraphImporter::BuildBody(const Graph& body, const Items& inputs, const Version& outer) {
  const ops::Composer::Context context = c_.context();
  if (c_.failed()) return {};
  Version root = {&outer, c_.scope()};
  for (int i = 0; i < Count(inputs); ++i)
    root.bindings[body.inputs[i]] = {inputs[i],
                                     Message::Of("input ", i, " of the body of ", context.subject)};
  const int splits_outside = open_splits_;
  Import(body, root);
  open_splits_ = splits_outside;
  c_.set_scope(root.scope);
  c_.Enter(context);
  if (root.failure) c_.Resume(*root.failure);
  if (root.is_split()) c_.Fail(Unsupported("has a body whose results' ranks depend on the data"));
  Items outputs;
  for (const ValueId id : body.outputs) outputs.push_back(Lookup(root, id).item);
  return c_.failed() ? Items() : outputs;
}

void GraphImporter::Rejoin(Version& version, absl::FunctionRef<bool(ValueId)> is_needed) {
  if (!version.is_split() || version.failure) return;
  std::vector<ValueId> ids;
  bool can_join = true;
  for (const auto& side : version.sides) {
    Rejoin(*side, is_needed);
    std::erase_if(side->bindings, [&](const auto& entry) { return !is_needed(entry.first); });
    if (side->failure) continue;
    can_join &= !side->is_split();
    for (const auto& [id, binding] : side->bindings) {
      if (std::ranges::count(ids, id) == 0) ids.push_back(id);
    }
  }
  const Version& yes = *version.sides[0];
  const Version& no = *version.sides[1];
  const auto agrees = [&](ValueId id) {
    return ops::CanJoin(Lookup(yes, id).item, Lookup(no, id).item);
  };
  if (can_join && (yes.failure || no.failure || std::ranges::all_of(ids, agrees)))
    JoinSides(version, ids);
}

void GraphImporter::JoinSides(Version& version, const std::vector<ValueId>& ids) {
  const auto branch_of = [&](const Version& side) {
    ops::Branch branch = {.scope = side.scope, .failure = side.failure};
    for (const ValueId id : ids) branch.results.push_back(Lookup(side, id).item);
    return branch;
  };
  c_.set_scope(version.scope);
  c_.Enter(version.cause);
  const Items joined = ops::JoinBranches(c_, version.condition, branch_of(*version.sides[0]),
                                         branch_of(*version.sides[1]));
  version.failure = c_.TakeFailure();
  for (int i = 0; i < Count(ids) && !version.failure; ++i) {
    version.bindings[ids[i]] = {joined[i], Message::Of("from ", version.cause.subject)};
  }
  version.sides = {};
  --open_splits_;
}

}  // namespace limber::onnx
