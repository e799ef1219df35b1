#include <algorithm>
#include <deque>
#include <queue>
#include <set>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "compiler/onnx/metadata.h"
#include "compiler/onnx/model.h"
#include "compiler/onnx/proto/describe.h"
#include "compiler/onnx/proto/tensors.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/wire_format_lite.h"
#include "ir/core/limits.h"
#include "support/arithmetic.h"
#include "support/file_kind.h"
#include "support/status.h"
#include "support/text.h"

namespace limber::onnx {
namespace {

using ::onnx::AttributeProto;
using ::onnx::FunctionProto;
using ::onnx::GraphProto;
using ::onnx::NodeProto;
template <typename T>
using Repeated = google::protobuf::RepeatedPtrField<T>;

// Counted after inlining, which a few small functions could otherwise make endless.
constexpr int kMaxNodes = 2'000'000;

// Fields that are newer than the message definitions that we build with.
constexpr int kNodeOverloadField = 8;
constexpr int kFunctionDefaultsField = 11;
constexpr int kFunctionOverloadField = 13;

// The contents of each occurrence of a string or message field, whether the definitions know it or
// not.
std::vector<std::string> RawFields(const std::string& message, int number) {
  using Wire = google::protobuf::internal::WireFormatLite;
  google::protobuf::io::CodedInputStream stream(reinterpret_cast<const uint8_t*>(message.data()),
                                                Count(message));
  std::vector<std::string> fields;
  while (const uint32_t tag = stream.ReadTag()) {
    const bool is_wanted = tag == Wire::MakeTag(number, Wire::WIRETYPE_LENGTH_DELIMITED);
    if (!(is_wanted ? Wire::ReadBytes(&stream, &fields.emplace_back())
                    : Wire::SkipField(&stream, tag)))
      break;
  }
  return fields;
}

std::string QualifiedName(const std::string& domain, const std::string& name) {
  return domain.empty() || domain == "ai.onnx" ? name : absl::StrCat(domain, "::", name);
}

std::string FunctionKey(const std::string& domain, const std::string& name,
                        const std::string& message, int overload_field) {
  const std::vector<std::string> overload = RawFields(message, overload_field);
  return absl::StrCat(QualifiedName(domain, name), ":", overload.empty() ? "" : overload.back());
}

// The first files did not state an attribute's type, which is then that of the field that is set.
absl::StatusOr<std::string> KindOf(const AttributeProto& proto) {
  const std::pair<bool, AttributeProto::AttributeType> fields[] = {
      {proto.has_f(), AttributeProto::FLOAT},
      {proto.has_i(), AttributeProto::INT},
      {proto.has_s(), AttributeProto::STRING},
      {proto.has_t(), AttributeProto::TENSOR},
      {proto.has_g(), AttributeProto::GRAPH},
      {proto.has_sparse_tensor(), AttributeProto::SPARSE_TENSOR},
      {proto.has_tp(), AttributeProto::TYPE_PROTO},
      {!proto.floats().empty(), AttributeProto::FLOATS},
      {!proto.ints().empty(), AttributeProto::INTS},
      {!proto.strings().empty(), AttributeProto::STRINGS}};
  AttributeProto::AttributeType type = proto.type();
  for (const auto& [is_set, field_type] : fields) {
    if (is_set && type == AttributeProto::UNDEFINED) type = field_type;
    if (is_set && type != field_type) return Invalid("holds a value that is not of its type");
  }
  return absl::AsciiStrToLower(AttributeProto::AttributeType_Name(type));
}

// The names in scope, and what the enclosing function was called with.
struct Scope {
  const Scope* parent = nullptr;
  const Repeated<::onnx::OperatorSetIdProto>* opsets = nullptr;
  const std::map<std::string, Attribute>* arguments = nullptr;
  std::string prefix;  // For the names of inlined nodes.
  int depth = 0;
  absl::flat_hash_map<std::string, ValueId> names = {};

  std::optional<ValueId> Find(const std::string& name) const {
    if (name.empty()) return kOmitted;
    for (const Scope* scope = this; scope != nullptr; scope = scope->parent) {
      if (const auto found = scope->names.find(name); found != scope->names.end())
        return found->second;
    }
    return std::nullopt;
  }
};

void CollectUsedNames(const NodeProto& node, std::vector<const std::string*>& names) {
  for (const std::string& input : node.input()) names.push_back(&input);
  for (const AttributeProto& attribute : node.attribute()) {
    for (const NodeProto& inner : attribute.g().node()) CollectUsedNames(inner, names);
    for (const auto& output : attribute.g().output()) names.push_back(&output.name());
  }
}

// ONNX demands this order, but not all tools keep it. Nodes on a cycle come last.
std::vector<const NodeProto*> InDependencyOrder(const Repeated<NodeProto>& nodes) {
  absl::flat_hash_map<absl::string_view, int> producers;
  for (int n = 0; n < nodes.size(); ++n) {
    for (const std::string& output : nodes[n].output()) {
      if (!output.empty()) producers.try_emplace(output, n);
    }
  }
  std::vector<int> waiting(nodes.size());
  std::vector<std::vector<int>> users(nodes.size());
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (int n = 0; n < nodes.size(); ++n) {
    std::vector<const std::string*> used;
    CollectUsedNames(nodes[n], used);
    for (const std::string* name : used) {
      const auto producer = producers.find(*name);
      if (producer == producers.end() || producer->second == n) continue;
      users[producer->second].push_back(n);
      ++waiting[n];
    }
    if (waiting[n] == 0) ready.push(n);
  }
  std::vector<const NodeProto*> ordered;
  while (!ready.empty()) {
    const int n = ready.top();
    ready.pop();
    ordered.push_back(&nodes[n]);
    for (const int user : users[n]) {
      if (--waiting[user] == 0) ready.push(user);
    }
  }
  for (int n = 0; n < nodes.size(); ++n) {
    if (waiting[n] != 0) ordered.push_back(&nodes[n]);
  }
  return ordered;
}

class ModelReader {
 public:
  ModelReader(const std::shared_ptr<const ::onnx::ModelProto>& proto, const std::string& path)
      : proto_(*proto), tensors_(proto, path) {
    for (const FunctionProto& function : proto_.functions()) {
      functions_[FunctionKey(function.domain(), function.name(), function.SerializeAsString(),
                             kFunctionOverloadField)] = &function;
    }
  }

  absl::StatusOr<Model> Run(vm::Metadata& metadata) && {
    model_.ir_version = proto_.ir_version();
    ASSIGN_OR_RETURN(model_.graph,
                     ReadGraph(proto_.graph(), {.opsets = &proto_.opset_import(), .prefix = ""}));
    metadata = Describe(proto_);
    metadata.external_files = tensors_.ExternalFiles();
    return std::move(model_);
  }

 private:
  ValueId Define(Scope& scope, const std::string& name) {
    model_.value_names.push_back(name);
    return scope.names[name] = Count(model_.value_names) - 1;
  }

  absl::Status AddInitializer(absl::StatusOr<TensorData> tensor, const std::string& name,
                              Scope& scope) {
    RETURN_IF_ERROR(Prefixed(absl::StrCat("the initializer ", Quoted(name), " "), tensor.status()));
    model_.initializers[Define(scope, name)] = *std::move(tensor);
    return absl::OkStatus();
  }

  std::optional<ValueSpec> NoteType(ValueId id, const ::onnx::TypeProto& proto) {
    const absl::StatusOr<ValueSpec> spec = ReadType(proto);
    if (!spec.ok()) return std::nullopt;
    model_.declared_types.try_emplace(id, *spec);
    return *spec;
  }

  absl::StatusOr<Graph> ReadGraph(const GraphProto& proto, Scope scope) {
    Graph graph;
    for (const auto& tensor : proto.initializer()) {
      RETURN_IF_ERROR(
          AddInitializer(IsFourBit(tensor) ? tensors_.ReadFourBit(tensor) : tensors_.Read(tensor),
                         tensor.name(), scope));
      if (IsFourBit(tensor)) model_.four_bit_initializers.insert(scope.names.at(tensor.name()));
    }
    for (const auto& tensor : proto.sparse_initializer())
      RETURN_IF_ERROR(AddInitializer(tensors_.Read(tensor), tensor.values().name(), scope));
    for (const auto& input : proto.input()) {
      if (const auto known = scope.names.find(input.name()); known != scope.names.end()) {
        if (!model_.initializers.contains(known->second))
          return Invalid("two inputs have the name ", Quoted(input.name()));
        if (scope.depth == 0)
          model_.defaulted_inputs.push_back({known->second, NoteType(known->second, input.type())});
        continue;
      }
      graph.inputs.push_back(Define(scope, input.name()));
      NoteType(graph.inputs.back(), input.type());
      if (scope.depth > 0) continue;
      const absl::StatusOr<ValueSpec> spec = ReadType(input.type());
      RETURN_IF_ERROR(Prefixed(absl::StrCat("input ", Quoted(input.name()), " "), spec.status()));
      model_.inputs.push_back({input.name(), *spec});
    }
    RETURN_IF_ERROR(ReadNodes(proto.node(), scope, graph));
    for (const auto& output : proto.output()) {
      const ValueId id = scope.Find(output.name()).value_or(kOmitted);
      if (id == kOmitted) return Invalid("no node makes the output ", Quoted(output.name()));
      if (model_.four_bit_initializers.contains(id))
        return Unsupported("the output ", Quoted(output.name()),
                           " is a 4-bit constant, which can only be dequantised or cast");
      graph.outputs.push_back(id);
      NoteType(id, output.type());
      if (scope.depth == 0) model_.output_names.push_back(output.name());
    }
    return graph;
  }

  absl::Status ReadNodes(const Repeated<NodeProto>& nodes, Scope& scope, Graph& graph) {
    if (scope.depth > kMaxNesting)
      return Unsupported("graphs and functions are nested more than ", kMaxNesting, " deep");
    for (const NodeProto* proto : InDependencyOrder(nodes)) {
      if (++num_nodes_ > kMaxNodes)
        return Unsupported("the model has more than ", kMaxNodes, " nodes");
      ASSIGN_OR_RETURN(NodeDef node, ReadNode(*proto, scope));
      const auto function =
          functions_.empty()
              ? functions_.end()
              : functions_.find(FunctionKey(proto->domain(), proto->op_type(),
                                            proto->SerializeAsString(), kNodeOverloadField));
      if (function != functions_.end()) {
        RETURN_IF_ERROR(Inline(*function->second, *proto, std::move(node), scope, graph));
        continue;
      }
      for (const std::string& output : proto->output())
        node.outputs.push_back(output.empty() ? kOmitted : Define(scope, output));
      graph.nodes.push_back(std::move(node));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<NodeDef> ReadNode(const NodeProto& proto, const Scope& scope) {
    NodeDef node;
    node.op = QualifiedName(proto.domain(), proto.op_type());
    const bool is_unnamed = proto.name().empty() && proto.output_size() > 0;
    node.subject =
        absl::StrCat(Printable(node.op), is_unnamed ? " making " : " ",
                     Quoted(scope.prefix + (is_unnamed ? proto.output(0) : proto.name())));
    // ONNX Runtime's optimiser leaves its own domain out of the model's opsets.
    if (proto.domain() == "com.microsoft") node.opset = 1;
    for (const auto& opset : *scope.opsets) {
      if (QualifiedName(opset.domain(), "") == QualifiedName(proto.domain(), ""))
        node.opset = static_cast<int>(std::clamp<int64_t>(opset.version(), 0, 1000));
    }
    for (const std::string& input : proto.input()) {
      const std::optional<ValueId> id = scope.Find(input);
      if (!id)
        return Invalid(node.subject, " uses ", Quoted(input), ", which nothing before it makes");
      node.inputs.push_back(*id);
    }
    const ValueId first_inner = Count(model_.value_names);
    for (const AttributeProto& attribute : proto.attribute()) {
      // The standard leaves such names to tools, for notes that have no meaning for the op.
      if (absl::StartsWith(attribute.name(), "__")) continue;
      if (node.attributes.contains(attribute.name()))
        return Invalid(node.subject, " has the attribute ", Quoted(attribute.name()), " twice");
      if (attribute.ref_attr_name().empty()) {
        const absl::Status status =
            ReadAttribute(attribute, scope, node.attributes[attribute.name()]);
        RETURN_IF_ERROR(attribute.has_g()
                            ? status
                            : Prefixed(absl::StrCat("the attribute ", Quoted(attribute.name()),
                                                    " of ", node.subject, " "),
                                       status));
      } else if (scope.arguments != nullptr &&
                 scope.arguments->contains(attribute.ref_attr_name())) {
        node.attributes[attribute.name()] = scope.arguments->at(attribute.ref_attr_name());
      }
    }
    FindCaptures(node, first_inner);
    return node;
  }

  static void FindCaptures(NodeDef& node, ValueId first_inner) {
    std::set<ValueId> used;
    for (const auto& [name, attribute] : node.attributes) {
      if (!attribute.graph) continue;
      used.insert(attribute.graph->outputs.begin(), attribute.graph->outputs.end());
      for (const NodeDef& inner : attribute.graph->nodes) {
        used.insert(inner.inputs.begin(), inner.inputs.end());
        used.insert(inner.captures.begin(), inner.captures.end());
      }
    }
    node.captures.assign(used.upper_bound(kOmitted), used.lower_bound(first_inner));
  }

  absl::Status ReadAttribute(const AttributeProto& proto, const Scope& scope,
                             Attribute& attribute) {
    ASSIGN_OR_RETURN(attribute.kind, KindOf(proto));
    attribute.ints.assign(proto.ints().begin(), proto.ints().end());
    attribute.floats.assign(proto.floats().begin(), proto.floats().end());
    attribute.strings.assign(proto.strings().begin(), proto.strings().end());
    if (proto.has_i() || proto.type() == AttributeProto::INT) attribute.ints = {proto.i()};
    if (proto.has_f() || proto.type() == AttributeProto::FLOAT) attribute.floats = {proto.f()};
    if (proto.has_s() || proto.type() == AttributeProto::STRING) attribute.strings = {proto.s()};
    if (proto.has_t() || proto.has_sparse_tensor()) {
      ASSIGN_OR_RETURN(attribute.tensor, proto.has_t() ? tensors_.Read(proto.t())
                                                       : tensors_.Read(proto.sparse_tensor()));
    }
    if (proto.has_tp()) {
      ASSIGN_OR_RETURN(attribute.type, ReadType(proto.tp()));
    }
    if (proto.has_g()) {
      ASSIGN_OR_RETURN(Graph graph, ReadGraph(proto.g(), {&scope, scope.opsets, scope.arguments,
                                                          scope.prefix, scope.depth + 1}));
      attribute.graph = std::make_shared<const Graph>(std::move(graph));
    }
    return absl::OkStatus();
  }

  absl::Status Inline(const FunctionProto& function, const NodeProto& call, NodeDef node,
                      Scope& caller, Graph& graph) {
    if (call.input_size() > function.input_size() || call.output_size() > function.output_size()) {
      return Invalid(node.subject, " has more inputs or outputs than its function");
    }
    const auto* opsets = function.opset_import().empty() ? caller.opsets : &function.opset_import();
    Scope scope = {
        nullptr, opsets, &node.attributes,
        absl::StrCat(caller.prefix, call.name().empty() ? call.op_type() : call.name(), "/"),
        caller.depth + 1};
    std::set<std::string> declared(function.attribute().begin(), function.attribute().end());
    for (const std::string& bytes :
         RawFields(function.SerializeAsString(), kFunctionDefaultsField)) {
      AttributeProto fallback;
      if (!fallback.ParseFromString(bytes))
        return Invalid("the function of ", node.subject, " has a damaged attribute");
      declared.insert(fallback.name());
      if (node.attributes.contains(fallback.name())) continue;
      Attribute& attribute = node.attributes[fallback.name()];
      RETURN_IF_ERROR(ReadAttribute(fallback, scope, attribute));
      if (attribute.tensor) attribute.tensor->data = Bytes::CopyOf(attribute.tensor->data.view());
      if (attribute.graph)
        return Unsupported(node.subject, " has a graph as the default of an attribute");
    }
    for (const auto& [name, attribute] : node.attributes) {
      if (!declared.contains(name))
        return Invalid(node.subject, " has the attribute ", Quoted(name),
                       ", which its function lacks");
    }
    for (int i = 0; i < function.input_size(); ++i)
      scope.names[function.input(i)] = i < call.input_size() ? node.inputs[i] : kOmitted;
    RETURN_IF_ERROR(ReadNodes(function.node(), scope, graph));
    for (int i = 0; i < call.output_size(); ++i) {
      const std::optional<ValueId> id = scope.Find(function.output(i));
      if (!id)
        return Invalid("the function of ", node.subject, " does not make its output ",
                       Quoted(function.output(i)));
      if (!call.output(i).empty()) caller.names[call.output(i)] = *id;
    }
    return absl::OkStatus();
  }

  const ::onnx::ModelProto& proto_;
  TensorReader tensors_;
  std::map<std::string, const FunctionProto*> functions_;
  Model model_;
  int num_nodes_ = 0;
};

}  // namespace

absl::StatusOr<Model> ReadModel(const Bytes& content, const std::string& path) {
  vm::Metadata unused;
  return ReadModel(content, path, unused);
}

absl::StatusOr<Model> ReadModel(const Bytes& content, const std::string& path,
                                vm::Metadata& metadata) {
  if (const std::string kind = DescribeMistakenFile(content.view()); !kind.empty())
    return Invalid(Quoted(path), " ", kind);
  if (content.size() > INT32_MAX)
    return Invalid(
        Quoted(path),
        " is over 2 GB, which an ONNX file cannot be\n  hint: save the weights as external data");
  const auto proto = std::make_shared<::onnx::ModelProto>();
  if (!proto->ParseFromArray(content.data(), Count(content)) || !proto->has_graph() ||
      proto->opset_import().empty()) {
    const bool starts_like_onnx = content.data()[0] == '\x08';
    return Invalid(
        Quoted(path),
        starts_like_onnx
            ? " is an ONNX file that is cut short or damaged\n  hint: download or export it again"
            : " is not an ONNX model");
  }
  return ModelReader(proto, path).Run(metadata);
}

}  // namespace limber::onnx
