#include "compiler/onnx/graph_importer.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "compiler/onnx/op_table.h"
#include "compiler/ops/branch.h"
#include "compiler/ops/choice.h"
#include "compiler/ops/layout.h"
#include "compiler/ops/shape.h"
#include "ir/analysis.h"
#include "support/text.h"

namespace limber::onnx {
namespace {

using Reason = Version::Reason;

// One node may need a version for each combination of its inputs' ranks.
constexpr int kMaxOpenSplits = 2048;
constexpr int kMaxSplitsOnChoices = 20'000;

bool BindsAny(const Version& version, const std::vector<ValueId>& ids) {
  return std::ranges::any_of(ids, [&](ValueId id) { return version.bindings.contains(id); }) ||
         (version.is_split() &&
          (BindsAny(*version.sides[0], ids) || BindsAny(*version.sides[1], ids)));
}

absl::Status CheckInputs(ops::Composer& c, const OpRow& row,
                         const std::vector<std::optional<Item>>& inputs) {
  for (int i = 0; i < std::max(row.required_inputs, Count(inputs)); ++i) {
    const bool is_given = i < Count(inputs) && inputs[i];
    if (!is_given && i < row.required_inputs) return Invalid("lacks its input ", i);
    if (is_given && inputs[i]->is_four_bit && row.takes != Takes::kCodes)
      return Unsupported("has a 4-bit constant as input ", i,
                         ", which can only be dequantised or cast");
    if (!is_given || row.takes == Takes::kAnything) continue;
    if (!inputs[i]->is_tensor())
      return Invalid("needs a tensor as input ", i, ", but has ", Describe(*inputs[i]));
    c.Require(inputs[i]->present.value_or(1),
              Message::Of("needs a tensor as input ", i, ", but has an optional that is empty"));
  }
  return absl::OkStatus();
}

// Casts 16-bit float inputs to float32, and gives the type that the first float input had.
std::optional<DType> WidenInputs(ops::Composer& c, std::vector<std::optional<Item>>& inputs) {
  std::optional<DType> first;
  for (std::optional<Item>& input : inputs) {
    if (!input || !IsFloat(input->dtype)) continue;
    if (!first) first = input->dtype;
    if (!IsHalf(input->dtype)) continue;
    input->value = ops::Widen({c, input->value}).value();
    input->dtype = DType::kF32;
  }
  return first;
}

// Whether they are the shapes of tensors of different ranks, whose lengths a join would forget.
bool AreUnlikeShapes(const Item& a, const Item& b) {
  return a.is_tensor() && b.is_tensor() && ir::AsDims(a.value) && ir::AsDims(b.value) &&
         a.value->type != b.value->type;
}

// Of two ranks that both fail, the one that the model means is likely to have come further, or to
// have failed for another reason than its rank.
const Version& LikelierOf(const Version& a, const Version& b) {
  const auto promise = [](const Version& side) {
    return std::pair(side.failed_source,
                     !absl::StrContains(side.failure->message.ToString(), " rank "));
  };
  return promise(a) < promise(b) ? b : a;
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
    ImportNode(graph.nodes[n], root);
    const auto is_needed = [&](ValueId id) { return last_use.contains(id) && last_use[id] > n; };
    Rejoin(root, is_needed, Joining::kEqualRanks);
    if (open_splits_ > kMaxRankVersions) Rejoin(root, is_needed, Joining::kAnyRanks);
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
  RecordFailure(version);
}

Binding GraphImporter::Lookup(const Version& version, ValueId id) {
  for (const Version* holder = &version; holder != nullptr; holder = holder->parent) {
    if (const auto found = holder->bindings.find(id); found != holder->bindings.end())
      return found->second;
  }
  const auto initializer = model_.initializers.find(id);
  if (initializer == model_.initializers.end()) return {};
  Item item = MakeConstant(c_, initializer->second);
  item.is_four_bit = model_.four_bit_initializers.contains(id);
  return {item, Message::Of("a constant")};
}

void GraphImporter::RecordFailure(Version& version) {
  if (!c_.failed()) return;
  version.failure = c_.TakeFailure();
  version.failed_source = c_.source();
}

// A node that needs nothing from the sides of a split is imported once, before it, if it can be.
void GraphImporter::ImportNode(const NodeDef& def, Version& version) {
  if (version.failure) return;
  const auto is_needed = [&](const auto& side) {
    return BindsAny(*side, def.inputs) || BindsAny(*side, def.captures);
  };
  if (!version.is_split() || std::ranges::none_of(version.sides, is_needed)) {
    c_.set_scope(version.scope);
    const absl::StatusOr<Deferral> deferral = Call(def, version);
    c_.Fail(deferral.status());
    if (c_.failed()) return RecordFailure(version);
    if (!deferral->condition && deferral->replacement == nullptr) return;
    if (!version.is_split()) {
      return deferral->condition ? Split(def, version, *deferral)
                                 : Substitute(def, *deferral->replacement, version);
    }
  }
  for (const auto& side : version.sides) ImportNode(def, *side);
}

// Gives the node's inputs. A choice that is decided here stays so, for as long as it is needed.
std::vector<std::optional<Item>> GraphImporter::EnterNode(const NodeDef& def, Version& version) {
  ops::Composer::Context context = {.subject = def.subject, .source = sources_[&def]};
  std::vector<std::optional<Item>> inputs;
  for (const ValueId id : def.inputs) {
    inputs.emplace_back();
    if (id == kOmitted) continue;
    Binding binding = Lookup(version, id);
    if (binding.item.is_choice()) {
      binding.item = Narrowed(c_, binding.item);
      if (binding.item.is_tensor()) version.bindings[id] = binding;
    }
    inputs.back() = binding.item;
    if (binding.item.is_tensor())
      context.operands.push_back(
          {Quoted(model_.value_names[id]), binding.item.value, binding.history});
  }
  c_.Enter(std::move(context));
  sources_[&def] = c_.source();
  return inputs;
}

absl::StatusOr<GraphImporter::Deferral> GraphImporter::Call(const NodeDef& def, Version& version) {
  std::vector<std::optional<Item>> inputs = EnterNode(def, version);
  for (const std::optional<Item>& input : inputs) {
    if (input && input->is_choice()) return Deferral{input->members[0].present, Reason::kChoice};
  }
  const OpRow& row = *FindOp(def.op);
  RETURN_IF_ERROR(CheckInputs(c_, row, inputs));
  const std::optional<DType> float_type =
      row.takes == Takes::kNumbers ? WidenInputs(c_, inputs) : std::nullopt;

  std::optional<Dim> invariant_split;
  std::optional<int> first_own_symbol;
  if (std::ranges::any_of(def.attributes, [](const auto& entry) { return !!entry.second.graph; }))
    first_own_symbol = c_.module().NewSymbol().symbol().id;
  const auto split_outside = [&](const Dim& condition) {
    if (!condition.AnySymbol([&](const Atom& symbol) { return symbol.id >= first_own_symbol; }))
      invariant_split = condition;
    return invariant_split.has_value();
  };
  const auto build_body = [&](const Graph& body, const Items& arguments) {
    return BuildBody(body, def.op == "Loop" ? AsDeclared(body, arguments) : arguments, version,
                     split_outside);
  };
  Node node(def, c_, std::move(inputs), build_body);
  const absl::Status status = row.import(node);
  if (invariant_split) {
    c_.TakeFailure();
    return Deferral{invariant_split, Reason::kRank};
  }
  RETURN_IF_ERROR(status);
  if (c_.failed()) return Deferral();
  if (node.undecided())
    return Deferral{node.undecided(), def.op == "If" ? Reason::kBranch : Reason::kRank};
  RETURN_IF_ERROR(node.CheckAllAttributesRead());
  RETURN_IF_ERROR(BindOutputs(def, node, float_type, version));
  return Deferral{.replacement = node.replacement()};
}

absl::Status GraphImporter::BindOutputs(const NodeDef& def, Node& node,
                                        std::optional<DType> float_type, Version& version) {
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

void GraphImporter::Split(const NodeDef& def, Version& version, const Deferral& deferral) {
  splits_on_choices_ += deferral.reason == Reason::kChoice;
  if (open_splits_ >= kMaxOpenSplits || splits_on_choices_ > kMaxSplitsOnChoices) {
    c_.Fail(Message::Of("needs too many versions of the code for ranks that depend on the data"),
            absl::StatusCode::kResourceExhausted);
    return RecordFailure(version);
  }
  ++open_splits_;
  version.condition = *deferral.condition;
  version.reason = deferral.reason;
  version.cause = c_.context();
  version.sides = {
      std::make_unique<Version>(Version{&version, ops::OpenBranch(c_, version.condition)}),
      std::make_unique<Version>(Version{&version, ops::OpenBranch(c_, Not(version.condition))})};
  for (const auto& side : version.sides) ImportNode(def, *side);
  for (const auto& side : version.sides) {
    if (version.reason == Reason::kBranch && side->failure && version.parent == nullptr) {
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

// As in ONNX Runtime, a Loop's counter and condition are scalars or vectors, as its body declares.
Items GraphImporter::AsDeclared(const Graph& body, Items inputs) {
  for (const int i : {0, 1}) {
    const auto declared = model_.declared_types.find(body.inputs[i]);
    if (declared != model_.declared_types.end() && declared->second.has_rank)
      inputs[i] = ops::Reshape({c_, inputs[i].value}, Dims(!declared->second.axes.empty(), 1));
  }
  return inputs;
}

// If `split_outside` takes over a condition on which the body is split, the composer fails, which
// ends the loops that are being built.
Items GraphImporter::BuildBody(const Graph& body, const Items& inputs, const Version& outer,
                               absl::FunctionRef<bool(const Dim&)> split_outside) {
  const ops::Composer::Context context = c_.context();
  if (c_.failed()) return {};
  Version root = {&outer, c_.scope()};
  for (int i = 0; i < Count(inputs); ++i)
    root.bindings[body.inputs[i]] = {inputs[i],
                                     Message::Of("input ", i, " of the body of ", context.subject)};
  const int splits_outside = open_splits_;
  Import(body, root);
  if (root.is_split() && !root.failure && !split_outside(root.condition))
    Rejoin(
        root, [&](ValueId id) { return std::ranges::count(body.outputs, id) > 0; },
        Joining::kAnyRanks);
  open_splits_ = splits_outside;
  c_.set_scope(root.scope);
  c_.Enter(context);
  if (root.failure) c_.Resume(*root.failure);
  if (root.is_split()) c_.Fail(Unsupported("has a body whose results' types depend on the data"));
  Items outputs;
  for (const ValueId id : body.outputs) outputs.push_back(Lookup(root, id).item);
  return c_.failed() ? Items() : outputs;
}

void GraphImporter::Rejoin(Version& version, absl::FunctionRef<bool(ValueId)> is_needed,
                           Joining joining) {
  if (!version.is_split() || version.failure) return;
  std::vector<ValueId> ids;
  bool can_join = true;
  for (const auto& side : version.sides) {
    Rejoin(*side, is_needed, joining);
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
    const Item a = Lookup(yes, id).item;
    const Item b = Lookup(no, id).item;
    if (joining == Joining::kAnyRanks) return CanJoin(a, b);
    return AgreeInRank(a, b) && (version.reason == Reason::kBranch || !AreUnlikeShapes(a, b));
  };
  if (can_join && (yes.failure || no.failure || std::ranges::all_of(ids, agrees)))
    return JoinSides(version, ids);
  if (version.reason == Reason::kBranch) version.reason = Reason::kRank;
}

void GraphImporter::JoinSides(Version& version, const std::vector<ValueId>& ids) {
  const auto branch_of = [&](const Version& side) {
    ops::Branch branch = {.scope = side.scope, .failure = side.failure};
    // An op need not support a rank that it may never meet.
    if (version.reason == Reason::kChoice && side.failure &&
        side.failure->code == absl::StatusCode::kUnimplemented)
      branch.failure->code = absl::StatusCode::kInvalidArgument;
    for (const ValueId id : ids) branch.results.push_back(Lookup(side, id).item);
    return branch;
  };
  c_.set_scope(version.scope);
  c_.Enter(version.cause);
  const Version& yes = *version.sides[0];
  const Version& no = *version.sides[1];
  const Items joined = ops::JoinBranches(c_, version.condition, branch_of(yes), branch_of(no));
  RecordFailure(version);
  version.failed_source = std::max({version.failed_source, yes.failed_source, no.failed_source});
  if (version.reason == Reason::kChoice && yes.failure && no.failure &&
      version.failure->code == absl::StatusCode::kInvalidArgument) {
    const ops::Composer::Failure& likelier = *LikelierOf(yes, no).failure;
    version.failure = {likelier.code, Message::Of(likelier.message.ToString())};
  }
  for (int i = 0; i < Count(ids) && !version.failure; ++i) {
    version.bindings[ids[i]] = {joined[i], Message::Of("from ", version.cause.subject)};
  }
  version.sides = {};
  --open_splits_;
}

}  // namespace limber::onnx
