#ifndef LIMBER_COMPILER_ONNX_NODE_H_
#define LIMBER_COMPILER_ONNX_NODE_H_

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "compiler/onnx/model.h"
#include "compiler/ops/axes.h"
#include "compiler/ops/item.h"
#include "compiler/ops/reduce.h"
#include "support/status.h"

namespace limber::onnx {

using ops::Axes;
using ops::Item;
using ops::Items;
using ops::NormalizeAxes;
using ops::NormalizeAxis;
using ops::Tensor;
using ops::Tensors;

// What an op's importer sees of its node. The message of an error that an importer returns
// continues a sentence that starts with the node: "needs rank 3".
//
// The node keeps to its schema. Each attribute that it has must be read, or passed to Ignore,
// before the importer gives its outputs, or else the node is refused.
class Node {
 public:
  // Builds a subgraph in the current scope. After a failure of the composer it gives nothing.
  using BodyBuilder = absl::FunctionRef<Items(const Graph&, const Items& inputs)>;

  Node(const NodeDef& def, ops::Composer& composer, std::vector<std::optional<Item>> inputs,
       BodyBuilder build_body)
      : def_(def), composer_(composer), inputs_(std::move(inputs)), build_body_(build_body) {}

  ops::Composer& composer() const { return composer_; }
  int opset() const { return def_.opset; }

  int num_inputs() const { return Count(inputs_); }
  bool HasInput(int index) const { return index < num_inputs() && inputs_[index].has_value(); }
  const Item& ItemAt(int index) const { return *inputs_[index]; }
  // A null tensor if the input is left out.
  Tensor operator[](int index) const {
    return HasInput(index) ? Tensor(composer_, ItemAt(index).value) : Tensor();
  }
  // Those that are not left out.
  Tensors Inputs() const;
  absl::StatusOr<Tensor> InputOfRank(int index, int least, int most = kMaxRank) const;
  absl::StatusOr<Tensor> TensorAt(int index) const;
  absl::StatusOr<Item> SequenceAt(int index) const;

  // Unlike the others, this does not count as reading.
  bool Has(const std::string& name) const { return def_.attributes.contains(name); }
  // For attributes that cannot affect this node's results.
  void Ignore(std::initializer_list<const char*> names) const;
  absl::Status CheckAllAttributesRead() const;
  // For features that are not supported: an attribute that is not 0, or an input that is given.
  absl::Status RefuseAttributes(std::initializer_list<const char*> names) const;
  absl::Status RefuseInput(int index, absl::string_view name) const;

  const Attribute* Find(const std::string& name) const;
  int64_t Int(const std::string& name, int64_t fallback) const;
  double Float(const std::string& name, double fallback) const;
  std::string String(const std::string& name, const std::string& fallback) const;
  std::vector<int64_t> Ints(const std::string& name, std::vector<int64_t> fallback = {}) const;
  std::vector<double> Floats(const std::string& name) const;
  // `count` integers from `least` to the longest extent, which all default to `fallback`.
  absl::StatusOr<std::vector<int64_t>> Sizes(const std::string& name, int count, int64_t fallback,
                                             int64_t least) const;
  absl::StatusOr<int64_t> Size(const std::string& name, int64_t fallback, int64_t least) const;
  absl::StatusOr<DType> Type(const std::string& name, DType fallback) const;
  absl::StatusOr<const Graph*> Body(const std::string& name) const;

  // The position in `choices` of a string attribute, which defaults to the first.
  absl::StatusOr<int> Choice(const std::string& name,
                             absl::Span<const absl::string_view> choices) const;
  absl::StatusOr<int> Axis(int64_t fallback, int rank, const std::string& name = "axis") const;

  // Integers that older opsets give as an attribute and newer ones as an input.
  std::optional<Dims> DimsFrom(const std::string& name, int input) const;

  Items BuildBody(const Graph& body, const Items& inputs) const {
    return build_body_(body, inputs);
  }

  // For ops whose ranks depend on the data. Gives the condition if it is known here. If not, the
  // importer must return at once, and is called again in a version of the code for each outcome.
  std::optional<bool> Choose(const Dim& condition);
  const std::optional<Dim>& undecided() const { return undecided_; }

  // Makes this subgraph's outputs the node's own.
  absl::Status Become(const Graph& graph);
  const Graph* replacement() const { return replacement_; }

  int num_outputs() const { return Count(def_.outputs); }
  bool Wants(int output) const {
    return output < num_outputs() && def_.outputs[output] != kOmitted;
  }
  // More may be given than the node has. A null tensor stands for one that is not wanted.
  absl::Status Give(const Tensors& outputs);
  absl::Status Give(Tensor output) { return Give(Tensors{output}); }
  absl::Status GiveItems(Items outputs);
  Items& outputs() { return outputs_; }

  // Adds to what later messages say about this node's outputs.
  void Explain(Message explanation) { explanation_ = std::move(explanation); }
  const Message& explanation() const { return explanation_; }

 private:
  const NodeDef& def_;
  ops::Composer& composer_;
  std::vector<std::optional<Item>> inputs_;
  BodyBuilder build_body_;
  mutable std::set<const Attribute*> read_;
  Items outputs_;
  std::optional<Dim> undecided_;
  const Graph* replacement_ = nullptr;
  Message explanation_;
};

}  // namespace limber::onnx

#endif  // LIMBER_COMPILER_ONNX_NODE_H_
