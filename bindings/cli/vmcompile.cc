#include <elf.h>

#include <algorithm>
#include <filesystem>
#include <iostream>

#include "CLI/CLI.hpp"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "bindings/cli/inputs.h"
#include "bindings/cli/progress.h"
#include "bindings/cli/tool.h"
#include "bindings/cpp/compiler/compile_file.h"
#include "bindings/cpp/convert.h"
#include "bindings/cpp/native_code.h"
#include "bindings/cpp/tensors.h"
#include "compiler/onnx/op_table.h"
#include "compiler/relay/operators.h"
#include "ir/core/weight_formats.h"
#include "ir/printer.h"
#include "kernels/cpu/llvm/native_library.h"
#include "support/files.h"
#include "support/status.h"
#include "support/text.h"
#include "vm/regions/find.h"

namespace limber::cli {
namespace {

struct Flags {
  std::string model;
  std::string output;
  std::string target = "cpu";
  std::vector<std::string> dims;
  std::vector<std::string> constants;
  std::vector<std::string> kept_inputs;
  std::string params;
  std::string weights = "f32";
  std::vector<std::string> states;
  std::vector<std::string> set_once;
  std::vector<std::string> disabled_passes;
  kernels::cpu::LibraryOptions native;
  bool has_only_native_flags = false;
  bool tf32 = false;
  bool dump_ir = false;
  bool list_ops = false;
};

absl::StatusOr<std::map<std::string, int64_t>> ParseExtents(
    const std::vector<std::string>& arguments) {
  std::map<std::string, int64_t> extents;
  for (const std::string& argument : arguments) {
    const size_t equals = argument.rfind('=');
    if (equals == std::string::npos ||
        !absl::SimpleAtoi(argument.substr(equals + 1), &extents[argument.substr(0, equals)])) {
      return Invalid("--dim needs NAME=SIZE, such as batch=1, but has ", Quoted(argument));
    }
  }
  return extents;
}

std::map<std::string, const WeightFormat*> WeightTypes() {
  std::map<std::string, const WeightFormat*> types;
  for (const WeightFormat& format : kWeightFormats) types[format.flag] = &format;
  return types;
}

absl::StatusOr<CompileOptions> OptionsOf(const Flags& flags) {
  CompileOptions options = {.target = flags.target == "cuda" ? Device::kCuda : Device::kCpu,
                            .allow_tf32 = flags.tf32,
                            .keep_inputs = {flags.kept_inputs.begin(), flags.kept_inputs.end()},
                            .set_once = {flags.set_once.begin(), flags.set_once.end()}};
  ASSIGN_OR_RETURN(options.dims, ParseExtents(flags.dims));
  for (const std::string& argument : flags.states) {
    const std::pair<std::string, std::string> tie =
        absl::StrSplit(argument, absl::MaxSplits('=', 1));
    if (tie.second.empty() || !options.states.insert(tie).second)
      return Invalid("--state needs INPUT=OUTPUT, once for each input, but has ", Quoted(argument));
  }
  const WeightFormat& format = *WeightTypes().at(flags.weights);
  options.block_bits = format.code_bits;
  if (!format.has_blocks()) options.weights = ToElementType(format.weights);
  return options;
}

// What --params and --const say about a model with these inputs.
absl::StatusOr<std::map<std::string, Tensor>> ReadConstants(const Flags& flags,
                                                            const std::vector<NamedSpec>& inputs,
                                                            std::vector<std::string>& notes) {
  std::map<std::string, Tensor> constants;
  ASSIGN_OR_RETURN(const NamedTensors params,
                   flags.params.empty() ? NamedTensors() : ReadArrays(flags.params));
  for (const auto& [name, tensor] : params) {
    const auto input = std::ranges::find(inputs, name, &NamedSpec::name);
    if (input == inputs.end()) {
      notes.push_back(
          absl::StrCat("the model has no input for ", Quoted(name), " in ", Quoted(flags.params)));
      continue;
    }
    ASSIGN_OR_RETURN(const Tensor converted,
                     ConvertTensor(tensor, input->spec.dtype, "parameter " + Quoted(name), notes));
    constants.insert_or_assign(name, converted);
  }
  for (const std::string& argument : flags.constants) {
    const std::pair<std::string, std::string> parts =
        absl::StrSplit(argument, absl::MaxSplits('=', 1));
    const auto input = std::ranges::find(inputs, parts.first, &NamedSpec::name);
    if (input == inputs.end() || input->spec.kind != ValueKind::kTensor || parts.second.empty())
      return Invalid("--const needs NAME=VALUE for a tensor input of the model, but has ",
                     Quoted(argument));
    ASSIGN_OR_RETURN(const Value value, ReadValue(parts.second, *input, {}, notes));
    constants.insert_or_assign(parts.first, *value.tensor());
  }
  return constants;
}

absl::Status CompileWithProgress(const Flags& flags, const std::string& output,
                                 std::vector<std::string>& notes,
                                 std::vector<std::string>& warnings) {
  ASSIGN_OR_RETURN(const CompileOptions options, OptionsOf(flags));
  CompileHooks hooks = {.read_constants = [&](const std::vector<NamedSpec>& inputs) {
    return ReadConstants(flags, inputs, notes);
  }};
  for (const std::string& name : flags.disabled_passes)
    hooks.disabled_passes.insert(absl::StrReplaceAll(name, {{"-", "_"}}));
  std::optional<Progress> progress;
  if (flags.dump_ir) {
    hooks.after_pass = [](const std::string& pass, const ir::Module& ir) {
      std::cout << "=== after " << pass << "\n" << ir::Print(ir) << "\n";
    };
  } else {
    progress.emplace();
    hooks.on_stage = [&](const std::string& stage) { progress->Show("compiling: " + stage); };
  }
  return CompileFile(flags.model, output, options, hooks, warnings);
}

absl::Status WriteNativeCode(const std::string& executable,
                             const kernels::cpu::LibraryOptions& options) {
  Progress progress;
  progress.Show("compiling: native code");
  ASSIGN_OR_RETURN(const FingerprintedProgram file, ReadWithFingerprint(executable));
  std::vector<const kernels::Kernel*> kernels;
  for (const kernels::Kernel& kernel : file.program.kernels) kernels.push_back(&kernel);
  const std::vector<vm::LoopRegion> loops = vm::FindRegions(file.program);
  std::vector<const kernels::Region*> regions;
  for (const vm::LoopRegion& loop : loops) regions.push_back(&loop.region);
  return kernels::cpu::WriteNativeLibrary(kernels, regions, file.fingerprint, options);
}

// Whether `path` holds something other than a library, such as a model's weights.
bool HoldsOtherData(const std::string& path) {
  if (std::error_code error; !std::filesystem::is_regular_file(path, error)) return false;
  const absl::StatusOr<Bytes> file = MapFile(path);
  return file.ok() && !file->view().empty() && !absl::StartsWith(file->view(), ELFMAG);
}

// Refuses what would otherwise fail only after the compilation, or do harm.
absl::Status CheckNativeFlags(const Flags& flags, const std::string& output) {
  namespace fs = std::filesystem;
  if (flags.target != "cpu") return Invalid("--native is only for the target cpu");
  std::error_code error;
  if (fs::exists(output, error) && !fs::is_regular_file(output, error))
    return Invalid("--native needs the executable in a file, which ", Quoted(output), " is not");
  const auto resolve = [&](const std::string& path) {
    return fs::weakly_canonical(fs::absolute(path, error), error);
  };
  const std::string& library = flags.native.path;
  if (resolve(library) == resolve(output))
    return Invalid("the native code would replace ", Quoted(output));
  if (HoldsOtherData(library))
    return Invalid("the native code would replace ", Quoted(library), ", which is not a library");
  return absl::OkStatus();
}

absl::Status Run(const Flags& flags) {
  if (flags.list_ops) {
    std::cout << "## ONNX\n\n"
              << onnx::ListSupportedOps() << "\n## Relay\n\n"
              << absl::StrJoin(relay::OperatorNames(), ", ") << "\n";
    return absl::OkStatus();
  }
  if (flags.model.empty()) return Invalid("no model is given\n  hint: see vmcompile --help");
  const std::string output =
      flags.output.empty() ? std::filesystem::path(flags.model).replace_extension(".vmexe").string()
                           : flags.output;
  const bool wants_native = !flags.native.path.empty();
  if (wants_native) RETURN_IF_ERROR(CheckNativeFlags(flags, output));
  if (wants_native && flags.model.ends_with(".vmexe")) {
    if (flags.has_only_native_flags) return WriteNativeCode(flags.model, flags.native);
    return Invalid(Quoted(flags.model),
                   " is compiled already, so it takes only --native, --cpu and --linker");
  }
  std::vector<std::string> notes;
  std::vector<std::string> warnings;
  absl::Status status = CompileWithProgress(flags, output, notes, warnings);
  Report("note", notes);
  Report("warning", warnings);
  return status.ok() && wants_native ? WriteNativeCode(output, flags.native) : status;
}

constexpr char kNativeGroup[] = "Ahead of time";

void AddNativeFlags(CLI::App& app, kernels::cpu::LibraryOptions& options) {
  CLI::Option* native =
      app.add_option("--native", options.path,
                     "Also write the native code, as a shared library. The model may be a .vmexe")
          ->check([](const std::string& path) { return path.empty() ? "needs a file" : ""; })
          ->option_text("FILE")
          ->group(kNativeGroup);
  app.add_option("--cpu", options.cpu,
                 "The CPU of that code: host (default), avx2, avx512, avx512-vnni or neon")
      ->check(CLI::IsMember(kernels::cpu::NamedProcessors()))
      ->needs(native)
      ->option_text("NAME")
      ->group(kNativeGroup);
  app.add_option("--linker", options.linker, "What links that code (default: ld, for that CPU)")
      ->needs(native)
      ->option_text("PROGRAM")
      ->group(kNativeGroup);
}

bool HasOnlyNativeFlags(const CLI::App& app) {
  return std::ranges::all_of(app.parse_order(), [](const CLI::Option* option) {
    return option->get_positional() || option->get_group() == kNativeGroup;
  });
}

}  // namespace
}  // namespace limber::cli

int main(int argc, char** argv) {
  limber::cli::Flags flags;
  CLI::App app("Compiles a model into one executable that serves every input shape.", "vmcompile");
  app.footer(
      "Examples:\n  vmcompile model.onnx -o model.vmexe\n  vmcompile vad.onnx --dim batch=1 "
      "--const sr=16000");
  app.add_option("model", flags.model, "An ONNX file, or Relay text")->option_text("FILE");
  app.add_option("--params", flags.params,
                 "Make constants of the inputs named in an .npz or .safetensors file")
      ->option_text("FILE");
  app.add_option("-o,--output", flags.output,
                 "Where to write (default: beside the model, as .vmexe)")
      ->option_text("FILE");
  app.add_option("--target", flags.target, "The device to compile for: cpu (default) or cuda")
      ->check(CLI::IsMember({"cpu", "cuda"}))
      ->option_text("DEVICE");
  app.add_flag("--tf32", flags.tf32, "Let cuBLAS multiply in TF32, which is less exact");
  app.add_option("--state", flags.states,
                 "Have sessions feed an output back to an input in the next run. A * stands "
                 "for\nany text, as in 'past.*=present.*'. May be repeated")
      ->allow_extra_args(false)
      ->option_text("INPUT=OUTPUT");
  app.add_option("--set-once", flags.set_once,
                 "Let these states keep what the first run gives them. May be repeated")
      ->allow_extra_args(false)
      ->option_text("PATTERN");
  app.add_option("--dim", flags.dims, "Fix a named input size, such as batch=1. May be repeated")
      ->allow_extra_args(false)
      ->option_text("NAME=SIZE");
  app.add_option("--const", flags.constants,
                 "Fix an input to a literal or a file, such as sr=16000. May be repeated")
      ->allow_extra_args(false)
      ->option_text("NAME=VALUE");
  app.add_option("--keep-input", flags.kept_inputs,
                 "Let runs replace a weight that the model lists as an input. May be repeated")
      ->allow_extra_args(false)
      ->option_text("NAME");
  app.add_option("--weights", flags.weights,
                 "Store matmul weights exactly (f32, the default), or less so as f16, bf16, int8, "
                 "int8-blocks or int4")
      ->check(CLI::IsMember(limber::cli::WeightTypes()))
      ->option_text("TYPE");
  app.add_option("--disable-pass", flags.disabled_passes,
                 "Leave out a pass, as --dump-ir names it, to see what it does. May be repeated")
      ->allow_extra_args(false)
      ->option_text("NAME");
  app.add_flag("--dump-ir", flags.dump_ir, "Print the IR after each pass");
  app.add_flag("--list-ops", flags.list_ops, "List the supported ops");
  limber::cli::AddNativeFlags(app, flags.native);
  return limber::cli::RunTool(app, argc, argv, [&] {
    flags.has_only_native_flags = limber::cli::HasOnlyNativeFlags(app);
    return limber::cli::Run(flags);
  });
}
