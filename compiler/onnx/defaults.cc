#include "compiler/onnx/defaults.h"

#include <algorithm>
#include <ranges>

#include "absl/container/flat_hash_set.h"
#include "support/arithmetic.h"

namespace limber::onnx {
namespace {

using Values = absl::flat_hash_set<ValueId>;

// The inputs of an op from `first` to `last`.
struct Slots {
  const char* op;
  int first;
  int last = first;
};

constexpr int kLast = INT32_MAX;

constexpr Slots kWeights[] = {
    {"Conv", 1},          {"ConvInteger", 1},   {"ConvTranspose", 1},
    {"GRU", 1, 3},        {"Gemm", 1},          {"LSTM", 1, 3},
    {"MatMul", 1},        {"MatMulInteger", 1}, {"QLinearConv", 3},
    {"QLinearMatMul", 3}, {"RNN", 1, 3},        {"com.microsoft::DynamicQuantizeLSTM", 1, 3}};
constexpr Slots kTables[] = {{"Gather", 0}};
constexpr Slots kFirstStates[] = {
    {"GRU", 5}, {"LSTM", 5, 6}, {"Loop", 0, kLast}, {"RNN", 5}, {"Scan", 0, kLast}};
constexpr Slots kRepeated[] = {{"Expand", 0}, {"Identity", 0}, {"Tile", 0}};
constexpr Slots kArithmetic[] = {
    {"Add", 0, 1},  {"Div", 0, 1},         {"Greater", 0, 1}, {"GreaterOrEqual", 0, 1},
    {"Less", 0, 1}, {"LessOrEqual", 0, 1}, {"Mul", 0, 1},     {"Sub", 0, 1}};

bool IsAmong(absl::Span<const Slots> table, const NodeDef& node, int input) {
  return std::ranges::any_of(table, [&](const Slots& slots) {
    return node.op == slots.op && input >= slots.first && input <= slots.last;
  });
}

// Each after those that it uses, and after its subgraphs'.
void ListNodes(const Graph& graph, std::vector<const NodeDef*>& nodes) {
  for (const NodeDef& node : graph.nodes) {
    for (const auto& [name, attribute] : node.attributes) {
      if (attribute.graph) ListNodes(*attribute.graph, nodes);
    }
    nodes.push_back(&node);
  }
}

bool HoldsAny(const Values& values, const std::vector<ValueId>& ids) {
  return std::ranges::any_of(ids, [&](ValueId id) { return values.contains(id); });
}

// How values are used. Weights and first states are traced back through what only prepares them.
struct Uses {
  explicit Uses(const Model& model) {
    std::vector<const NodeDef*> nodes;
    ListNodes(model.graph, nodes);
    constants.insert(kOmitted);
    for (const auto& [id, tensor] : model.initializers) constants.insert(id);
    for (const NodeDef* node : nodes) {
      if (IsConstant(*node)) constants.insert(node->outputs.begin(), node->outputs.end());
    }
    for (const NodeDef* node : std::views::reverse(nodes)) Note(*node);
  }

  bool IsConstant(const NodeDef& node) const {
    const auto is_constant = [&](ValueId id) { return constants.contains(id); };
    const auto is_graph = [](const auto& entry) { return entry.second.graph != nullptr; };
    return std::ranges::all_of(node.inputs, is_constant) &&
           std::ranges::none_of(node.attributes, is_graph);
  }

  void Note(const NodeDef& node) {
    const bool prepares_weight = IsConstant(node) && HoldsAny(as_weight, node.outputs);
    const bool prepares_state = HoldsAny(as_first_state, node.outputs);
    for (int i = 0; i < Count(node.inputs); ++i) {
      const ValueId id = node.inputs[i];
      if (id == kOmitted) continue;
      if (prepares_weight || IsAmong(kWeights, node, i)) as_weight.insert(id);
      if (IsAmong(kTables, node, i)) as_table.insert(id);
      if (IsAmong(kFirstStates, node, i) || (prepares_state && IsAmong(kRepeated, node, i)))
        as_first_state.insert(id);
      if (!IsAmong(kArithmetic, node, i)) beyond_arithmetic.insert(id);
    }
  }

  Values constants;
  Values as_weight;
  Values as_table;
  Values as_first_state;
  Values beyond_arithmetic;
};

// Initializers are numbered before the inputs and nodes of their graph, and so before those of its
// subgraphs.
bool ListsEveryInitializer(const Model& model) {
  const ValueId first_unlisted = Count(model.defaulted_inputs);
  return !model.initializers.contains(first_unlisted) &&
         std::ranges::all_of(model.defaulted_inputs, [&](const DefaultedInput& input) {
           return input.id < first_unlisted;
         });
}

}  // namespace

std::set<ValueId> FindWeights(const Model& model) {
  std::set<ValueId> weights;
  if (model.defaulted_inputs.empty()) return weights;
  const Uses uses(model);
  for (const auto& [id, declared] : model.defaulted_inputs) {
    if (uses.as_weight.contains(id) ||
        (uses.as_table.contains(id) && model.initializers.at(id).shape.size() > 1))
      weights.insert(id);
  }
  if (model.ir_version >= 4 && (weights.empty() || !ListsEveryInitializer(model))) return weights;
  for (const auto& [id, declared] : model.defaulted_inputs) {
    const TensorData& tensor = model.initializers.at(id);
    const bool is_setting = IsFloat(tensor.dtype) && CheckedProduct(tensor.shape) == 1 &&
                            !uses.beyond_arithmetic.contains(id);
    if (!is_setting && !uses.as_first_state.contains(id)) weights.insert(id);
  }
  return weights;
}

// A declared type is believed only if the initializer has it.
NamedSpec SpecOf(const Model& model, const DefaultedInput& input) {
  const TensorData& tensor = model.initializers.at(input.id);
  const std::optional<ValueSpec>& declared = input.declared;
  ValueSpec spec = {.dtype = tensor.dtype, .axes = std::vector<AxisSpec>(tensor.shape.size())};
  if (declared && declared->has_rank) {
    for (int axis = 0; axis < Count(spec.axes); ++axis) spec.axes[axis] = {tensor.shape[axis]};
    if (declared->kind == ValueKind::kTensor && ShapeFits(tensor.shape, *declared))
      spec.axes = declared->axes;
  }
  return {model.value_names[input.id], spec};
}

}  // namespace limber::onnx
