#include "vm/format/description.h"

#include "kernels/kernel_table.h"
#include "support/arithmetic.h"
#include "support/status.h"
#include "vm/format/features.h"
#include "vm/format/metadata.h"
#include "vm/format/program_generated.h"
#include "vm/format/signature.h"

namespace limber::vm {
namespace {

using flatbuffers::Offset;

Offset<schema::Function> WriteFunction(TableWriter& out, const Function& function) {
  const schema::Arity parameters(function.parameters.references, function.parameters.integers);
  const schema::Arity results(function.results.references, function.results.integers);
  const auto name = out.CreateString(function.name);
  const auto integers = WriteNumbers(out, function.integers);
  const auto constants = WriteEach(out, function.constants, [](const ConstantRegister& entry) {
    return schema::ConstantRegister(entry.reference, entry.constant);
  });
  return schema::CreateFunction(out, name, &parameters, &results, integers, function.num_references,
                                constants, WriteNumbers(out, function.code));
}

Function ReadFunction(TableReader& in, const schema::Function& function) {
  const auto read_constant = [](const schema::ConstantRegister* entry) {
    return ConstantRegister{entry->reference(), entry->constant()};
  };
  return {.name = in.Text(function.name()),
          .parameters = {function.parameters()->references(), function.parameters()->integers()},
          .results = {function.results()->references(), function.results()->integers()},
          .integers = in.Numbers(function.integers()),
          .num_references = function.num_references(),
          .constants = in.Each(function.constants(), read_constant),
          .code = in.Numbers(function.code())};
}

Offset<schema::Provenance> WriteProvenance(TableWriter& out, const Program& program) {
  const auto sources = WriteTexts(out, program.sources);
  const auto sites = WriteEach(out, program.sites, [&](const CallSite& site) {
    const auto node_sources = WriteNumbers(out, site.node_sources);
    return schema::CreateSiteNote(out, site.source, node_sources, out.CreateString(site.result));
  });
  return schema::CreateProvenance(out, sources, sites);
}

// Without the section, all comes from the one unknown source.
void ReadSites(TableReader& in, const schema::Program& table, Program& program) {
  program.sources = {""};
  if (const schema::Provenance* provenance = table.provenance()) {
    program.sources = in.Texts(provenance->sources());
    program.sites = in.Each(provenance->sites(), [&](const schema::SiteNote* note) {
      return CallSite{0, note->source(), in.Numbers(note->node_sources()), in.Text(note->result())};
    });
  }
  const std::vector<int> kernels = in.Numbers(table.site_kernels());
  program.sites.resize(kernels.size());
  for (int site = 0; site < Count(kernels); ++site) program.sites[site].kernel = kernels[site];
}

}  // namespace

std::string WriteDescription(const Program& program) {
  TableWriter out;
  const std::set<std::string> features = FeaturesOf(program);
  const auto needs = WriteTexts(out, {features.begin(), features.end()});
  const auto signature = WriteSignature(out, program.signature);
  const auto functions = WriteEach(out, program.functions, [&](const Function& function) {
    return WriteFunction(out, function);
  });
  const auto kernels = WriteEach(out, program.kernels, [&](const kernels::Kernel& kernel) {
    return WriteKernel(out, kernel);
  });
  const auto site_kernels =
      WriteEach(out, program.sites, [](const CallSite& site) { return site.kernel; });
  const auto messages = WriteTexts(out, program.messages);
  const auto constant_bytes =
      WriteEach(out, program.constants, [](const Bytes& data) -> uint64_t { return data.size(); });
  const Offset<schema::Startup> startup =
      program.startup ? schema::CreateStartup(out, program.startup->function,
                                              WriteNumbers(out, program.startup->result_bytes))
                      : 0;
  const auto provenance = WriteProvenance(out, program);
  const Offset<schema::Metadata> metadata =
      program.metadata ? WriteMetadata(out, *program.metadata) : 0;
  out.Finish(schema::CreateProgram(out, needs, static_cast<uint8_t>(program.target),
                                   program.allow_tf32, signature, functions, kernels, site_kernels,
                                   messages, constant_bytes, startup, provenance, metadata));
  return {reinterpret_cast<const char*>(out.GetBufferPointer()), out.GetSize()};
}

absl::StatusOr<Description> ReadDescription(absl::string_view bytes) {
  TableReader in(bytes);
  const auto* table = in.Root<schema::Program>();
  if (table == nullptr) return Invalid("is malformed: its description cannot be read");
  RETURN_IF_ERROR(RequireFeatures(in.Texts(table->needs())));

  Description description = {.program = {}, .constant_bytes = in.Numbers(table->constant_bytes())};
  Program& program = description.program;
  program.target = static_cast<Target>(table->target());
  program.allow_tf32 = table->allow_tf32();
  program.signature = ReadSignature(in, *table->signature());
  program.functions = in.Each(table->functions(), [&](const schema::Function* function) {
    return ReadFunction(in, *function);
  });
  program.kernels = in.Each(table->kernels(), [&](const schema::Kernel* kernel) {
    return kernels::ReadKernel(in, *kernel);
  });
  program.messages = in.Texts(table->messages());
  ReadSites(in, *table, program);
  if (const schema::Startup* startup = table->startup())
    program.startup = {startup->function(), in.Numbers(startup->result_bytes())};
  if (const schema::Metadata* metadata = table->metadata())
    program.metadata = ReadMetadata(in, *metadata);
  if (!in.ok()) return Invalid("is malformed: its description cannot be read");
  return description;
}

}  // namespace limber::vm
