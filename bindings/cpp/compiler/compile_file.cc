#include "bindings/cpp/compiler/compile_file.h"

#include <algorithm>
#include <filesystem>

#include "absl/strings/match.h"
#include "bindings/cpp/convert.h"
#include "bindings/cpp/tensors.h"
#include "compiler/onnx/import.h"
#include "compiler/onnx/metadata.h"
#include "compiler/pipeline.h"
#include "compiler/relay/import.h"
#include "compiler/states.h"
#include "kernels/cuda/mapping.h"
#include "support/files.h"
#include "support/text.h"
#include "vm/format/file.h"

namespace limber {
namespace {

absl::StatusOr<ops::TensorData> AsConstant(const Tensor& given, const NamedSpec& input,
                                           std::vector<std::string>& warnings) {
  const std::string what = "input " + Quoted(input.name);
  const bool is_whole = static_cast<int>(given.type()) < kNumDTypes &&
                        CheckedProduct(given.shape(), SizeOf(ToDType(given.type()))) ==
                            static_cast<int64_t>(given.size_in_bytes());
  if (!is_whole || given.device() != Device::kCpu)
    return Invalid("the constant for ", what, " is not a whole tensor in the host's memory");
  if (input.spec.kind != ValueKind::kTensor || !ShapeFits(given.shape(), input.spec))
    return Invalid(what, " must be ", ToString(input.spec, {}), ", but is given ", TypeOf(given));
  ASSIGN_OR_RETURN(const Tensor tensor, ConvertTensor(given, input.spec.dtype, what, warnings));
  return ops::TensorData{
      input.spec.dtype, tensor.shape(),
      Bytes(std::make_shared<Tensor>(tensor), tensor.data(), tensor.size_in_bytes())};
}

absl::StatusOr<ops::Pins> PinsFor(const std::vector<NamedSpec>& inputs,
                                  const CompileOptions& options, const CompileHooks& hooks,
                                  std::vector<std::string>& warnings) {
  std::map<std::string, Tensor> constants;
  if (hooks.read_constants) {
    ASSIGN_OR_RETURN(constants, hooks.read_constants(inputs));
  }
  constants.insert(options.constants.begin(), options.constants.end());
  ops::Pins pins = {.extents = options.dims, .constants = {}, .kept_inputs = options.keep_inputs};
  for (const std::string& name : options.keep_inputs) {
    if (std::ranges::count(inputs, name, &NamedSpec::name) == 0)
      return Invalid("the model has no input ", Quoted(name), " to keep");
    if (constants.contains(name)) return Invalid("input ", Quoted(name), " is both kept and fixed");
  }
  for (const NamedSpec& input : inputs) {
    const auto ties_it = [&](const auto& tie) { return NameFits(input.name, tie.first); };
    if (std::ranges::any_of(options.states, ties_it)) pins.kept_inputs.insert(input.name);
  }
  for (const auto& [name, tensor] : constants) {
    const auto input = std::ranges::find(inputs, name, &NamedSpec::name);
    if (input == inputs.end()) return Invalid("the model has no input ", Quoted(name), " to fix");
    ASSIGN_OR_RETURN(pins.constants[name], AsConstant(tensor, *input, warnings));
  }
  return pins;
}

bool IsRelay(const std::string& path, absl::string_view content) {
  return absl::EndsWithIgnoreCase(path, ".relay") || absl::EndsWithIgnoreCase(path, ".rly") ||
         absl::StartsWith(content, "#[version") || absl::StartsWith(content, "def @");
}

absl::StatusOr<ir::Module> Import(const std::string& path, const CompileOptions& options,
                                  const CompileHooks& hooks, std::optional<vm::Metadata>& metadata,
                                  std::vector<std::string>& warnings) {
  ASSIGN_OR_RETURN(Bytes file, MapFile(path));
  if (IsRelay(path, file.view())) {
    ASSIGN_OR_RETURN(const relay::Program program, relay::Parse(file.view(), path));
    ASSIGN_OR_RETURN(const std::vector<NamedSpec> inputs, relay::TensorParameters(program));
    ASSIGN_OR_RETURN(const ops::Pins pins, PinsFor(inputs, options, hooks, warnings));
    return relay::Import(program, pins, warnings);
  }
  ASSIGN_OR_RETURN(const onnx::Model model,
                   onnx::ReadModel(std::exchange(file, {}), path, metadata.emplace()));
  ASSIGN_OR_RETURN(const ops::Pins pins, PinsFor(onnx::AllInputs(model), options, hooks, warnings));
  return onnx::Import(model, pins, warnings);
}

absl::StatusOr<DType> StoredTypeOfWeights(const CompileOptions& options) {
  const WeightFormat* format = FindWeightFormat(ToDType(options.weights));
  if (format == nullptr || format->has_blocks())
    return Invalid("weights cannot be stored as ", NameOf(options.weights));
  if (options.block_bits == 0) return format->weights;
  if (format->is_narrow())
    return Invalid("weights cannot be stored both as ", NameOf(options.weights), " and in blocks");
  format = FindBlockFormat(options.block_bits);
  if (format == nullptr) return Invalid("blocks have 4 or 8 bits, not ", options.block_bits);
  return format->weights;
}

absl::Status CheckOutputIsNoSource(const std::string& output, const std::filesystem::path& model,
                                   const std::optional<vm::Metadata>& metadata) {
  std::error_code error;
  if (equivalent(model, output, error))
    return Invalid("the output ", Quoted(output), " would replace the model");
  if (!metadata) return absl::OkStatus();
  for (const std::string& location : metadata->external_files) {
    if (equivalent(model.parent_path() / location, output, error))
      return Invalid("the output ", Quoted(output), " would replace the model's weights");
  }
  return absl::OkStatus();
}

void WarnOfKernelsOnHost(const vm::Program& program, std::vector<std::string>& warnings) {
  for (const vm::CallSite& site : program.sites) {
    const std::optional<std::string> missing =
        kernels::cuda::MissingOnDevice(program.kernels[site.kernel]);
    if (!missing) continue;
    std::string warning = absl::StrCat(program.sources[site.source],
                                       " runs on the CPU: there is no GPU kernel for ", *missing);
    if (std::ranges::count(warnings, warning) == 0) warnings.push_back(std::move(warning));
  }
}

}  // namespace

absl::Status CompileFile(const std::string& model, const std::string& output,
                         const CompileOptions& options, const CompileHooks& hooks,
                         std::vector<std::string>& warnings) {
  ASSIGN_OR_RETURN(const DType weights, StoredTypeOfWeights(options));
  const bool is_for_cuda = options.target == Device::kCuda;
  if (options.allow_tf32 && !is_for_cuda) return Invalid("TF32 is only for the target cuda");

  if (hooks.on_stage) hooks.on_stage("import");
  std::optional<vm::Metadata> metadata;
  ASSIGN_OR_RETURN(ir::Module module, Import(model, options, hooks, metadata, warnings));
  RETURN_IF_ERROR(CheckOutputIsNoSource(output, model, metadata));
  RETURN_IF_ERROR(TieStates(options.states, options.set_once, module));
  ASSIGN_OR_RETURN(
      vm::Program program,
      CompileModule(std::move(module),
                    {.target = is_for_cuda ? vm::Target::kCuda : vm::Target::kCpu,
                     .weights = weights,
                     .warn = [&](std::string text) { warnings.push_back(std::move(text)); },
                     .disabled_passes = hooks.disabled_passes,
                     .verify_each = hooks.after_pass != nullptr,
                     .before_pass = hooks.on_stage,
                     .after_pass = hooks.after_pass}));
  program.allow_tf32 = options.allow_tf32;
  program.metadata = std::move(metadata);
  if (is_for_cuda) WarnOfKernelsOnHost(program, warnings);
  if (hooks.on_stage) hooks.on_stage("write");
  return vm::SaveProgram(program, output);
}

}  // namespace limber
