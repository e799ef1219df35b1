#include "compiler/onnx/proto/describe.h"

#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "compiler/onnx/proto/tensors.h"

namespace limber::onnx {
namespace {

// Empty unless the type is made of tensors, sequences and optionals throughout.
std::string TypeName(const ::onnx::TypeProto& type) {
  const auto around = [](absl::string_view kind, const std::string& inner) {
    return inner.empty() ? "" : absl::StrCat(kind, "(", inner, ")");
  };
  if (type.has_sequence_type()) return around("seq", TypeName(type.sequence_type().elem_type()));
  if (type.has_optional_type())
    return around("optional", TypeName(type.optional_type().elem_type()));
  const int element = type.tensor_type().elem_type();
  if (element == ::onnx::TensorProto::UNDEFINED) return "";
  return around("tensor", absl::AsciiStrToLower(::onnx::TensorProto::DataType_Name(element)));
}

vm::DeclaredPort PortOf(const ::onnx::ValueInfoProto& value) {
  vm::DeclaredPort port = {value.name(), TypeName(value.type()), std::nullopt};
  const ::onnx::TypeProto& type = value.type();
  const absl::StatusOr<ValueSpec> spec =
      ReadType(type.has_optional_type() ? type.optional_type().elem_type() : type);
  if (spec.ok() && spec->kind == ValueKind::kTensor && spec->has_rank) port.shape = spec->axes;
  return port;
}

}  // namespace

vm::Metadata Describe(const ::onnx::ModelProto& model) {
  const ::onnx::GraphProto& graph = model.graph();
  vm::Metadata metadata;
  metadata.producer = model.producer_name();
  metadata.producer_version = model.producer_version();
  metadata.domain = model.domain();
  metadata.description = model.doc_string();
  if (model.has_model_version()) metadata.version = model.model_version();
  metadata.graph_name = graph.name();
  metadata.graph_description = graph.doc_string();
  for (const auto& entry : model.metadata_props()) metadata.properties[entry.key()] = entry.value();
  metadata.ir_version = model.ir_version();

  absl::flat_hash_set<absl::string_view> initialized;
  for (const auto& tensor : graph.initializer()) initialized.insert(tensor.name());
  for (const auto& tensor : graph.sparse_initializer()) initialized.insert(tensor.values().name());
  for (const auto& input : graph.input()) {
    (initialized.contains(input.name()) ? metadata.initialized_inputs : metadata.inputs)
        .push_back(PortOf(input));
  }
  for (const auto& output : graph.output()) metadata.outputs.push_back(PortOf(output));
  return metadata;
}

}  // namespace limber::onnx
