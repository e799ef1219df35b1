#include "vm/format/signature.h"

namespace limber::vm {
namespace {

using flatbuffers::Offset;

Offset<schema::ValueSpec> WriteSpec(TableWriter& out, const ValueSpec& spec);

Offset<flatbuffers::Vector<Offset<schema::ValueSpec>>> WriteSpecs(
    TableWriter& out, const std::vector<ValueSpec>& specs) {
  return WriteEach(out, specs, [&](const ValueSpec& spec) { return WriteSpec(out, spec); });
}

Offset<schema::ValueSpec> WriteSpec(TableWriter& out, const ValueSpec& spec) {
  const auto axes = WriteEach(out, spec.axes, [&](const AxisSpec& axis) {
    return schema::CreateAxis(out, axis.extent,
                              axis.label.empty() ? 0 : out.CreateString(axis.label));
  });
  return schema::CreateValueSpec(out, static_cast<uint8_t>(spec.kind),
                                 static_cast<uint8_t>(spec.dtype), spec.has_rank, axes,
                                 WriteSpecs(out, spec.element), spec.adt);
}

auto WritePorts(TableWriter& out, const std::vector<NamedSpec>& ports) {
  return WriteEach(out, ports, [&](const NamedSpec& port) {
    const auto name = out.CreateString(port.name);
    return schema::CreatePort(out, name, WriteSpec(out, port.spec));
  });
}

Offset<schema::Adt> WriteAdt(TableWriter& out, const AdtSpec& adt) {
  const auto constructors =
      WriteEach(out, adt.constructors, [&](const ConstructorSpec& constructor) {
        const auto name = out.CreateString(constructor.name);
        return schema::CreateConstructor(out, name, WriteSpecs(out, constructor.fields));
      });
  return schema::CreateAdt(out, out.CreateString(adt.name), constructors);
}

Offset<schema::Default> WriteDefault(TableWriter& out, const DefaultSpec& fallback) {
  const auto shape = WriteNumbers(out, fallback.shape);
  const std::vector<uint8_t> elements(fallback.elements.view().begin(),
                                      fallback.elements.view().end());
  return schema::CreateDefault(out, fallback.input, shape, WriteNumbers(out, elements));
}

std::vector<ValueSpec> ReadSpecs(TableReader& in,
                                 const flatbuffers::Vector<Offset<schema::ValueSpec>>* specs);

ValueSpec ReadSpec(TableReader& in, const schema::ValueSpec& spec) {
  const auto read_axis = [&](const schema::Axis* axis) {
    return AxisSpec{axis->extent(), in.Text(axis->label())};
  };
  return {.kind = static_cast<ValueKind>(spec.kind()),
          .dtype = static_cast<DType>(spec.dtype()),
          .has_rank = spec.has_rank(),
          .axes = in.Each(spec.axes(), read_axis),
          .element = ReadSpecs(in, spec.element()),
          .adt = spec.adt()};
}

std::vector<ValueSpec> ReadSpecs(TableReader& in,
                                 const flatbuffers::Vector<Offset<schema::ValueSpec>>* specs) {
  return in.Each(specs, [&](const schema::ValueSpec* spec) { return ReadSpec(in, *spec); });
}

std::vector<NamedSpec> ReadPorts(TableReader& in,
                                 const flatbuffers::Vector<Offset<schema::Port>>* ports) {
  return in.Each(ports, [&](const schema::Port* port) {
    return NamedSpec{in.Text(port->name()), ReadSpec(in, *port->spec())};
  });
}

AdtSpec ReadAdt(TableReader& in, const schema::Adt& adt) {
  const auto read_constructor = [&](const schema::Constructor* constructor) {
    return ConstructorSpec{in.Text(constructor->name()), ReadSpecs(in, constructor->fields())};
  };
  return {in.Text(adt.name()), in.Each(adt.constructors(), read_constructor)};
}

DefaultSpec ReadDefault(TableReader& in, const schema::Default& fallback) {
  const std::vector<uint8_t> elements = in.Numbers(fallback.elements());
  return {fallback.input(), in.Numbers(fallback.shape()),
          Bytes::CopyOf({reinterpret_cast<const char*>(elements.data()), elements.size()})};
}

}  // namespace

Offset<schema::Signature> WriteSignature(TableWriter& out, const Signature& signature) {
  const auto inputs = WritePorts(out, signature.inputs);
  const auto outputs = WritePorts(out, signature.outputs);
  const auto adts =
      WriteEach(out, signature.adts, [&](const AdtSpec& adt) { return WriteAdt(out, adt); });
  const auto constraints = WriteTexts(out, signature.constraints);
  const auto states = WriteEach(out, signature.states, [&](const StateSpec& state) {
    return schema::CreateState(out, state.input, state.output, WriteNumbers(out, state.empty_axes),
                               state.growing_axis, state.is_set_once);
  });
  const auto defaults = WriteEach(out, signature.defaults, [&](const DefaultSpec& fallback) {
    return WriteDefault(out, fallback);
  });
  return schema::CreateSignature(out, inputs, outputs, adts, constraints, states, defaults,
                                 WriteTexts(out, signature.weights), signature.random_key);
}

Signature ReadSignature(TableReader& in, const schema::Signature& table) {
  const auto read_state = [&](const schema::State* state) {
    return StateSpec{state->input(), state->output(), in.Numbers(state->empty_axes()),
                     state->growing_axis(), state->is_set_once()};
  };
  return {.inputs = ReadPorts(in, table.inputs()),
          .outputs = ReadPorts(in, table.outputs()),
          .adts = in.Each(table.adts(), [&](const schema::Adt* adt) { return ReadAdt(in, *adt); }),
          .constraints = in.Texts(table.constraints()),
          .states = in.Each(table.states(), read_state),
          .defaults =
              in.Each(table.defaults(),
                      [&](const schema::Default* fallback) { return ReadDefault(in, *fallback); }),
          .weights = in.Texts(table.weights()),
          .random_key = table.random_key()};
}

}  // namespace limber::vm
