// An ONNX model as plain data, with local functions inlined and names resolved to numbers.

#ifndef LIMBER_COMPILER_ONNX_MODEL_H_
#define LIMBER_COMPILER_ONNX_MODEL_H_

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/ops/pins.h"
#include "ir/core/signature.h"
#include "support/bytes.h"

namespace limber::onnx {

// An index into Model::value_names.
using ValueId = int;
inline constexpr ValueId kOmitted = -1;

using ops::TensorData;

struct Graph;

// A single number or string is a list of one.
struct Attribute {
  std::string kind;  // ONNX's name for its type, in lower case: "int", "floats".
  std::vector<int64_t> ints;
  std::vector<float> floats;
  std::vector<std::string> strings;
  std::optional<TensorData> tensor;
  std::optional<ValueSpec> type;
  std::shared_ptr<const Graph> graph;
};

struct NodeDef {
  // As messages cite it: "Gather '/embed/Gather'".
  std::string subject;
  std::string op;  // Prefixed with its domain and "::" unless that is the standard one.
  int opset = 0;   // Of its domain.
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  std::map<std::string, Attribute> attributes;
  std::vector<ValueId> captures;  // What its subgraphs use from outside them.
};

struct Graph {
  std::vector<ValueId> inputs;
  std::vector<NodeDef> nodes;  // Each after those that it uses.
  std::vector<ValueId> outputs;
};

// An input of the model that has an initializer, and so is not among its graph's inputs.
struct DefaultedInput {
  ValueId id;
  std::optional<ValueSpec> declared;  // Unless its type is missing or not supported.
};

struct Model {
  int64_t ir_version = 0;  // Before 4, every initializer had to be listed as an input.
  Graph graph;
  std::vector<NamedSpec> inputs;
  std::vector<DefaultedInput> defaulted_inputs;
  std::vector<std::string> output_names;
  std::vector<std::string> value_names;
  std::map<ValueId, TensorData> initializers;  // Of all graphs.
  std::set<ValueId> four_bit_initializers;     // Those that the file holds as int4 or uint4.
  // What the file says of the inputs and outputs of all graphs. It need not be true.
  std::map<ValueId, ValueSpec> declared_types;
};

// `path` is for messages and for finding external weights. Tensors share `content` where they can.
absl::StatusOr<Model> ReadModel(const Bytes& content, const std::string& path);

// The element type for one of ONNX's codes.
absl::StatusOr<DType> DTypeOfCode(int64_t code);

}  // namespace limber::onnx

#endif  // LIMBER_COMPILER_ONNX_MODEL_H_
