#include "bindings/python/metadata.h"

#include <nanobind/stl/optional.h>

#include "absl/strings/str_cat.h"

namespace limber::python {
namespace {

namespace nb = nanobind;

// A model's text need not be valid UTF-8.
nb::object Text(absl::string_view bytes) {
  return nb::steal(PyUnicode_DecodeUTF8(bytes.data(), std::ssize(bytes), "replace"));
}

template <typename T, typename Convert>
nb::list ListOf(const std::vector<T>& items, Convert convert) {
  nb::list list;
  for (const T& item : items) list.append(convert(item));
  return list;
}

nb::object AxisOf(const AxisSpec& axis) {
  if (axis.extent >= 0) return nb::int_(axis.extent);
  return axis.label.empty() ? nb::none() : Text(axis.label);
}

nb::dict PortOf(const vm::DeclaredPort& declared) {
  nb::dict port;
  port["name"] = Text(declared.name);
  port["type"] = Text(declared.type);
  port["shape"] = declared.shape ? nb::object(ListOf(*declared.shape, AxisOf)) : nb::none();
  return port;
}

std::string OnnxTypeOf(const ValueSpec& spec) {
  if (spec.kind == ValueKind::kList) return absl::StrCat("seq(", OnnxTypeOf(spec.element[0]), ")");
  if (spec.kind == ValueKind::kOptional)
    return absl::StrCat("optional(", OnnxTypeOf(spec.element[0]), ")");
  if (spec.dtype == DType::kF32) return "tensor(float)";
  if (spec.dtype == DType::kF64) return "tensor(double)";
  return absl::StrCat("tensor(", NameOf(spec.dtype), ")");
}

nb::dict CompiledPortOf(const NamedSpec& named) {
  const auto& [name, spec] = named;
  const bool has_shape = spec.kind == ValueKind::kTensor && spec.has_rank;
  return PortOf({name, OnnxTypeOf(spec), has_shape ? std::optional(spec.axes) : std::nullopt});
}

}  // namespace

nb::object MetadataOf(const vm::Program& program) {
  if (!program.metadata) return nb::none();
  const vm::Metadata& metadata = *program.metadata;
  nb::dict properties;
  for (const auto& [name, value] : metadata.properties) properties[Text(name)] = Text(value);
  nb::dict result;
  result["producer"] = Text(metadata.producer);
  result["domain"] = Text(metadata.domain);
  result["description"] = Text(metadata.description);
  result["version"] = metadata.version;
  result["graph_name"] = Text(metadata.graph_name);
  result["graph_description"] = Text(metadata.graph_description);
  result["properties"] = properties;
  result["ir_version"] = metadata.ir_version;
  result["inputs"] = ListOf(metadata.inputs, PortOf);
  result["initialized_inputs"] = ListOf(metadata.initialized_inputs, PortOf);
  result["outputs"] = ListOf(metadata.outputs, PortOf);
  result["compiled_outputs"] = ListOf(program.signature.outputs, CompiledPortOf);
  result["external_files"] = ListOf(metadata.external_files, Text);
  return result;
}

}  // namespace limber::python
