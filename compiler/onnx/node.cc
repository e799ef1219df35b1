#include "compiler/onnx/node.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "support/text.h"

namespace limber::onnx {

Tensors Node::Inputs() const {
  Tensors tensors;
  for (int i = 0; i < num_inputs(); ++i) {
    if (HasInput(i)) tensors.push_back((*this)[i]);
  }
  return tensors;
}

absl::StatusOr<Tensor> Node::TensorAt(int index) const {
  if (!HasInput(index)) return Invalid("lacks its input ", index);
  if (!ItemAt(index).is_tensor())
    return Invalid("needs a tensor as input ", index, ", but has ", Describe(ItemAt(index)));
  return (*this)[index];
}

absl::StatusOr<Item> Node::SequenceAt(int index) const {
  if (!ItemAt(index).is_sequence())
    return Invalid("needs a sequence as input ", index, ", but has ", Describe(ItemAt(index)));
  return ItemAt(index);
}

absl::StatusOr<Tensor> Node::InputOfRank(int index, int least, int most) const {
  ASSIGN_OR_RETURN(const Tensor x, TensorAt(index));
  if (x.rank() >= least && x.rank() <= most) return x;
  const std::string wanted = least == most      ? absl::StrCat(least)
                             : most == kMaxRank ? absl::StrCat(least, " or more")
                                                : absl::StrCat(least, " to ", most);
  return Invalid("needs rank ", wanted, ", but its input ",
                 num_inputs() > 1 ? absl::StrCat(index, " ") : "", "has rank ", x.rank());
}

const Attribute* Node::Find(const std::string& name) const {
  const auto found = def_.attributes.find(name);
  if (found == def_.attributes.end()) return nullptr;
  read_.insert(&found->second);
  return &found->second;
}

void Node::Ignore(std::initializer_list<const char*> names) const {
  for (const char* name : names) Find(name);
}

absl::Status Node::RefuseAttributes(std::initializer_list<const char*> names) const {
  for (const char* name : names) {
    if (Int(name, 0) != 0)
      return Unsupported("has ", name, " = ", Int(name, 0), ", which is not supported");
  }
  return absl::OkStatus();
}

absl::Status Node::RefuseInput(int index, absl::string_view name) const {
  return HasInput(index) ? Unsupported("has the input ", name, ", which is not supported")
                         : absl::OkStatus();
}

absl::Status Node::CheckAllAttributesRead() const {
  Ignore({"consumed_inputs"});  // Many ops had this hint for an allocator, before opset 6.
  for (const auto& [name, attribute] : def_.attributes) {
    if (!read_.contains(&attribute))
      return Unsupported("has the attribute ", Quoted(name), ", which is not supported here");
  }
  return absl::OkStatus();
}

int64_t Node::Int(const std::string& name, int64_t fallback) const {
  const Attribute* attribute = Find(name);
  return attribute && !attribute->ints.empty() ? attribute->ints[0] : fallback;
}

double Node::Float(const std::string& name, double fallback) const {
  const Attribute* attribute = Find(name);
  return attribute && !attribute->floats.empty() ? attribute->floats[0] : fallback;
}

std::string Node::String(const std::string& name, const std::string& fallback) const {
  const Attribute* attribute = Find(name);
  return attribute && !attribute->strings.empty() ? attribute->strings[0] : fallback;
}

std::vector<int64_t> Node::Ints(const std::string& name, std::vector<int64_t> fallback) const {
  if (const Attribute* attribute = Find(name)) return attribute->ints;
  return fallback;
}

std::vector<double> Node::Floats(const std::string& name) const {
  const Attribute* attribute = Find(name);
  if (attribute == nullptr) return {};
  return {attribute->floats.begin(), attribute->floats.end()};
}

absl::StatusOr<std::vector<int64_t>> Node::Sizes(const std::string& name, int count,
                                                 int64_t fallback, int64_t least) const {
  std::vector<int64_t> sizes = Ints(name, std::vector<int64_t>(count, fallback));
  if (Count(sizes) != count)
    return Invalid("needs ", Plural(count, "value"), " in ", name, ", but has ", sizes.size());
  for (const int64_t size : sizes) {
    if (size < least || size > kMaxExtent)
      return Invalid("needs ", name, " from ", least, " to ", kMaxExtent, ", but has ", size);
  }
  return sizes;
}

absl::StatusOr<int64_t> Node::Size(const std::string& name, int64_t fallback, int64_t least) const {
  ASSIGN_OR_RETURN(const std::vector<int64_t> sizes, Sizes(name, 1, fallback, least));
  return sizes[0];
}

absl::StatusOr<DType> Node::Type(const std::string& name, DType fallback) const {
  return Int(name, 0) == 0 ? fallback : DTypeOfCode(Int(name, 0));
}

absl::StatusOr<const Graph*> Node::Body(const std::string& name) const {
  const Attribute* attribute = Find(name);
  if (attribute == nullptr || !attribute->graph) return Invalid("lacks its graph '", name, "'");
  return attribute->graph.get();
}

absl::StatusOr<int> Node::Choice(const std::string& name,
                                 absl::Span<const absl::string_view> choices) const {
  const std::string value = String(name, std::string(choices[0]));
  const auto* found = std::ranges::find(choices, value);
  if (found == choices.end())
    return Invalid("has ", name, " = ", Quoted(value), ", which is not one of ",
                   absl::StrJoin(choices, ", "));
  return static_cast<int>(found - choices.begin());
}

absl::StatusOr<int> Node::Axis(int64_t fallback, int rank, const std::string& name) const {
  return NormalizeAxis(Int(name, fallback), rank);
}

std::optional<Dims> Node::DimsFrom(const std::string& name, int input) const {
  if (const Attribute* attribute = Find(name))
    return Dims(attribute->ints.begin(), attribute->ints.end());
  return HasInput(input) ? std::optional(ops::ReadDims((*this)[input])) : std::nullopt;
}

std::optional<bool> Node::Choose(const Dim& condition) {
  const Dim decided = composer_.Decide(condition);
  if (decided.is_constant()) return decided != 0;
  undecided_ = condition;
  return std::nullopt;
}

absl::Status Node::Become(const Graph& graph) {
  if (!graph.inputs.empty() || Count(graph.outputs) != num_outputs()) {
    return Invalid("has ", Plural(num_outputs(), "output"), ", but a branch with ",
                   Plural(graph.inputs.size(), "input"), " and ",
                   Plural(graph.outputs.size(), "output"));
  }
  replacement_ = &graph;
  return absl::OkStatus();
}

absl::Status Node::Give(const Tensors& outputs) {
  Items items;
  for (const Tensor& output : outputs) items.push_back(output ? Item(output) : Item());
  return GiveItems(std::move(items));
}

absl::Status Node::GiveItems(Items outputs) {
  if (Count(outputs) < num_outputs())
    return Invalid("has ", Plural(num_outputs(), "output"), ", but makes ", outputs.size());
  outputs_ = std::move(outputs);
  return absl::OkStatus();
}

}  // namespace limber::onnx
