#include <filesystem>
#include <iostream>

#include "CLI/CLI.hpp"
#include "bindings/cli/size_constraints.h"
#include "bindings/cli/tool.h"
#include "kernels/cuda/llvm/ptx.h"
#include "kernels/cuda/mapping.h"
#include "kernels/cuda/region_launcher.h"
#include "support/arithmetic.h"
#include "support/files.h"
#include "support/text.h"
#include "vm/dot.h"
#include "vm/format/file.h"
#include "vm/regions/find.h"

namespace limber::cli {
namespace {

struct Flags {
  std::string model;
  bool bytecode = false;
  bool kernels = false;
  bool dot = false;
  std::string ptx;
};

void PrintStates(const Signature& signature) {
  if (!signature.states.empty()) std::cout << "states\n";
  for (const StateSpec& state : signature.states) {
    const auto& [name, spec] = signature.inputs[state.input];
    std::cout << "  " << Printable(name) << ": " << ToString(spec, signature) << ", from "
              << Printable(signature.outputs[state.output].name);
    if (state.growing_axis) std::cout << ", growing in place along axis " << *state.growing_axis;
    if (state.is_set_once) std::cout << ", set once";
    std::cout << "\n";
  }
}

void PrintPorts(const char* title, const std::vector<NamedSpec>& ports,
                const Signature& signature) {
  std::cout << title << "\n";
  for (const auto& [name, spec] : ports)
    std::cout << "  " << Printable(name) << ": " << ToString(spec, signature) << "\n";
}

void PrintSignature(const Signature& whole) {
  const Signature signature = AsCalled(whole);
  PrintPorts("inputs", signature.inputs, signature);
  if (const std::vector<NamedSpec> named = NamedInputsOf(whole); !named.empty())
    PrintPorts("defaults", named, signature);
  PrintPorts("outputs", signature.outputs, signature);
  PrintStates(whole);
  if (!signature.adts.empty()) std::cout << "types\n";
  for (const AdtSpec& adt : signature.adts) {
    std::cout << "  " << Printable(adt.name) << " =";
    for (const ConstructorSpec& constructor : adt.constructors) {
      std::cout << (&constructor == adt.constructors.data() ? " " : " | ")
                << Printable(constructor.name);
      for (const ValueSpec& field : constructor.fields)
        std::cout << (&field == constructor.fields.data() ? "(" : ", ")
                  << ToString(field, signature);
      if (!constructor.fields.empty()) std::cout << ")";
    }
    std::cout << "\n";
  }
}

void PrintSection(const char* title, const std::vector<std::string>& lines) {
  if (!lines.empty()) std::cout << title << "\n";
  for (const std::string& line : lines) std::cout << "  " << line << "\n";
}

std::vector<std::string> Describe(const vm::Metadata& metadata) {
  std::vector<std::string> lines;
  const auto add = [&](absl::string_view name, absl::string_view text) {
    // A vocabulary may be among the properties.
    constexpr size_t kMaxShown = 200;
    lines.push_back(absl::StrCat(name, ": ", Printable(text.substr(0, kMaxShown))));
    if (text.size() > kMaxShown) absl::StrAppend(&lines.back(), "... (", text.size(), " bytes)");
  };
  const std::pair<const char*, std::string> fields[] = {
      {"producer", metadata.producer},
      {"producer version", metadata.producer_version},
      {"domain", metadata.domain},
      {"version", metadata.version ? absl::StrCat(*metadata.version) : ""},
      {"description", metadata.description},
      {"graph", metadata.graph_name},
      {"graph description", metadata.graph_description}};
  for (const auto& [name, text] : fields) {
    if (!text.empty()) add(name, text);
  }
  for (const auto& [name, text] : metadata.properties) add(Quoted(name), text);
  return lines;
}

absl::Status WritePtx(const vm::Program& program, const std::string& folder) {
  if (program.target != vm::Target::kCuda)
    return Invalid("the model is compiled for the CPU\n  hint: compile it with --target cuda");
  if (std::error_code error; !std::filesystem::create_directories(folder, error) && error)
    return Invalid("cannot make the folder ", Quoted(folder), ": ", error.message());
  const auto write = [&](const auto& what, const std::string& name) {
    ASSIGN_OR_RETURN(const std::string ptx, kernels::cuda::CompilePtx(what));
    return WriteFileAtomically(absl::StrCat(folder, "/", name, ".ptx"), {ptx});
  };
  for (int k = 0; k < Count(program.kernels); ++k) {
    if (!kernels::cuda::MissingOnDevice(program.kernels[k]))
      RETURN_IF_ERROR(write(&program.kernels[k], absl::StrCat("k", k)));
  }
  const std::vector<vm::LoopRegion> loops = vm::FindRegions(program);
  for (int r = 0; r < Count(loops); ++r) {
    if (kernels::cuda::SuitsDevice(loops[r].region))
      RETURN_IF_ERROR(write(loops[r].region, absl::StrCat("region", r)));
  }
  return write(nullptr, kernels::cuda::kCheckInsideName);
}

absl::Status Run(const Flags& flags) {
  ASSIGN_OR_RETURN(const vm::Program program, vm::ReadProgram(flags.model));
  if (!flags.ptx.empty()) RETURN_IF_ERROR(WritePtx(program, flags.ptx));
  if (flags.dot) {
    std::cout << vm::ToDot(program);
    return absl::OkStatus();
  }
  PrintSignature(program.signature);
  PrintSection("constraints", SizeConstraints(program));
  if (program.metadata) PrintSection("metadata", Describe(*program.metadata));
  size_t constant_bytes = 0;
  size_t code_bytes = 0;
  for (const Bytes& constant : program.constants) constant_bytes += constant.size();
  for (const vm::Function& function : program.functions)
    code_bytes += function.code.size() * sizeof(vm::Word);
  std::cout << "target\n  " << (program.target == vm::Target::kCuda ? "cuda" : "cpu")
            << (program.allow_tf32 ? ", with TF32\n" : "\n");
  std::cout << "contents\n  " << Plural(program.functions.size(), "function") << " in "
            << code_bytes << " bytes, " << Plural(program.kernels.size(), "kernel") << ", "
            << Plural(program.constants.size(), "constant") << " in " << constant_bytes
            << " bytes\n";
  if (flags.bytecode) std::cout << "\n" << vm::Disassemble(program);
  for (int k = 0; flags.kernels && k < Count(program.kernels); ++k) {
    std::cout << "\nkernel k" << k << ": " << kernels::Summarize(program.kernels[k]) << "\n"
              << kernels::Print(program.kernels[k]);
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace limber::cli

int main(int argc, char** argv) {
  limber::cli::Flags flags;
  CLI::App app("Shows what a compiled model takes, gives and contains.", "vminspect");
  app.add_option("model", flags.model, "A file from vmcompile")->required()->option_text("FILE");
  app.add_flag("--bytecode", flags.bytecode, "Also list the instructions");
  app.add_flag("--kernels", flags.kernels, "Also list what each kernel computes");
  app.add_flag("--dot", flags.dot, "Instead draw the kernels and loops, for Graphviz")
      ->excludes("--bytecode", "--kernels");
  app.add_option("--ptx", flags.ptx,
                 "Write the PTX of a model for CUDA, a file for each kernel and region")
      ->option_text("FOLDER");
  return limber::cli::RunTool(app, argc, argv, [&] { return limber::cli::Run(flags); });
}
