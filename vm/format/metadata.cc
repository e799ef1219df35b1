#include "vm/format/metadata.h"

#include "vm/format/program_generated.h"

namespace limber::vm {
namespace {

using Property = std::pair<std::string, std::string>;

auto WritePorts(TableWriter& out, const std::vector<DeclaredPort>& ports) {
  return WriteEach(out, ports, [&](const DeclaredPort& port) {
    const auto name = out.CreateString(port.name);
    const auto type = out.CreateString(port.type);
    const auto axes =
        WriteEach(out, port.shape.value_or(std::vector<AxisSpec>()), [&](const AxisSpec& axis) {
          return schema::CreateAxis(out, axis.extent, out.CreateString(axis.label));
        });
    return schema::CreateDeclaredPort(out, name, type, port.shape.has_value(), axes);
  });
}

std::vector<DeclaredPort> ReadPorts(
    TableReader& in, const flatbuffers::Vector<flatbuffers::Offset<schema::DeclaredPort>>* ports) {
  return in.Each(ports, [&](const schema::DeclaredPort* table) {
    DeclaredPort port = {in.Text(table->name()), in.Text(table->type()), std::nullopt};
    if (!table->has_rank()) return port;
    port.shape = in.Each(table->axes(), [&](const schema::Axis* axis) {
      return AxisSpec{axis->extent(), in.Text(axis->label())};
    });
    return port;
  });
}

}  // namespace

flatbuffers::Offset<schema::Metadata> WriteMetadata(TableWriter& out, const Metadata& metadata) {
  const auto producer = out.CreateString(metadata.producer);
  const auto producer_version = out.CreateString(metadata.producer_version);
  const auto domain = out.CreateString(metadata.domain);
  const auto description = out.CreateString(metadata.description);
  const auto graph_name = out.CreateString(metadata.graph_name);
  const auto graph_description = out.CreateString(metadata.graph_description);
  const std::vector<Property> pairs(metadata.properties.begin(), metadata.properties.end());
  const auto properties = WriteEach(out, pairs, [&](const Property& property) {
    const auto key = out.CreateString(property.first);
    return schema::CreateProperty(out, key, out.CreateString(property.second));
  });
  const auto inputs = WritePorts(out, metadata.inputs);
  const auto initialized_inputs = WritePorts(out, metadata.initialized_inputs);
  const auto outputs = WritePorts(out, metadata.outputs);
  return schema::CreateMetadata(out, producer, producer_version, domain, description,
                                metadata.version, graph_name, graph_description, properties,
                                metadata.ir_version, inputs, initialized_inputs, outputs,
                                WriteTexts(out, metadata.external_files));
}

Metadata ReadMetadata(TableReader& in, const schema::Metadata& table) {
  const std::vector<Property> pairs = in.Each(table.properties(), [&](const schema::Property* p) {
    return Property{in.Text(p->name()), in.Text(p->value())};
  });
  return {.producer = in.Text(table.producer()),
          .producer_version = in.Text(table.producer_version()),
          .domain = in.Text(table.domain()),
          .description = in.Text(table.description()),
          .version = table.version(),
          .graph_name = in.Text(table.graph_name()),
          .graph_description = in.Text(table.graph_description()),
          .properties = {pairs.begin(), pairs.end()},
          .ir_version = table.ir_version(),
          .inputs = ReadPorts(in, table.inputs()),
          .initialized_inputs = ReadPorts(in, table.initialized_inputs()),
          .outputs = ReadPorts(in, table.outputs()),
          .external_files = in.Texts(table.external_files())};
}

}  // namespace limber::vm
