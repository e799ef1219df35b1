#include "tests/fuzz/targets.h"

#include <iostream>

#include "bindings/cli/array_files.h"
#include "bindings/cli/json_values.h"
#include "bindings/cpp/convert.h"
#include "compiler/onnx/import.h"
#include "compiler/pipeline.h"
#include "compiler/relay/import.h"
#include "kernels/cpu/backend.h"
#include "kernels/reference/evaluator.h"
#include "support/status.h"
#include "tests/fuzz/trial_run.h"
#include "vm/dot.h"
#include "vm/format/file.h"

namespace limber::fuzz {
namespace {

// Generating code takes a hundred times as long as the rest, so only some inputs get that far.
constexpr uint64_t kOddsOfJit = 64;

void ForbidOwnFault(const absl::Status& status) {
  if (!absl::IsInternal(status) && !absl::IsDataLoss(status)) return;
  std::cerr << status << "\n";
  std::abort();
}

void CompileAndRun(absl::StatusOr<ir::Module> module, uint64_t seed) {
  if (!module.ok()) return;
  absl::StatusOr<vm::Program> program = CompileModule(*std::move(module), {.verify_each = true});
  ForbidOwnFault(program.status());
  if (program.ok())
    ForbidOwnFault(TrialRun(*std::move(program), kernels::ReferenceBackend(), seed));
}

void Convert(const Tensor& tensor) {
  std::vector<std::string> notes;
  for (const DType type : {DType::kI32, DType::kF32})
    ConvertTensor(tensor, type, "input", notes).IgnoreError();
  LIMBER_CHECK(cli::ParseNpy(cli::FormatNpy(tensor))->shape() == tensor.shape());
}

void ReadAsJson(absl::string_view content) {
  const ValueSpec matrix = {.axes = {{}, {}}};
  const ValueSpec tree = {.kind = ValueKind::kAdt, .adt = 0};
  const ValueSpec list = {.kind = ValueKind::kAdt, .adt = 1};
  const ValueSpec number = {.dtype = DType::kI32};
  const Signature signature = {.inputs = {},
                               .outputs = {},
                               .adts = {{"Tree", {{"Leaf", {number}}, {"Fork", {tree, list}}}},
                                        {"List", {{"Cons", {tree, list}}, {"Nil", {}}}}},
                               .constraints = {}};
  for (const ValueSpec& spec :
       {matrix, number, tree, list, ValueSpec{.kind = ValueKind::kList, .element = {matrix}},
        ValueSpec{.kind = ValueKind::kOptional, .element = {number}}}) {
    const absl::StatusOr<Value> value = cli::ParseJsonValue(content, spec, signature, "input");
    if (value.ok()) cli::FormatJsonValue(*value);
  }
}

}  // namespace

void Executable(absl::string_view content) {
  std::string file(content);
  vm::RepairChecksum(file);
  absl::StatusOr<vm::Program> program = vm::ParseProgram(Bytes::CopyOf(file));
  if (!program.ok()) return;
  vm::Disassemble(*program);
  vm::ToDot(*program);
  for (const kernels::Kernel& kernel : program->kernels) kernels::Print(kernel);
  const uint64_t seed = StableHash(content);
  const absl::Status status =
      seed % kOddsOfJit == 0
          ? TrialRun(*std::move(program), kernels::cpu::CpuBackend({.cache_folder = ""}), seed)
          : TrialRun(*std::move(program), kernels::ReferenceBackend(), seed);
  if (!absl::IsDataLoss(status)) ForbidOwnFault(status);
}

void Onnx(absl::string_view content) {
  const absl::StatusOr<onnx::Model> model =
      onnx::ReadModel(Bytes::CopyOf(content), "no such folder/model.onnx");
  std::vector<std::string> warnings;
  if (model.ok()) CompileAndRun(onnx::Import(*model, {}, warnings), StableHash(content));
}

void Relay(absl::string_view content) {
  const absl::StatusOr<relay::Program> program = relay::Parse(content, "model.relay");
  std::vector<std::string> warnings;
  if (program.ok() && relay::TensorParameters(*program).ok())
    CompileAndRun(relay::Import(*program, {}, warnings), StableHash(content));
}

void Arrays(absl::string_view content) {
  absl::StatusOr<cli::NamedTensors> named = cli::NamedTensors();
  if (cli::IsNpy(content)) {
    if (const absl::StatusOr<Tensor> tensor = cli::ParseNpy(content); tensor.ok()) Convert(*tensor);
  } else if (cli::IsNpz(content)) {
    named = cli::ParseNpz(content);
  } else if (cli::IsSafetensors(content)) {
    named = cli::ParseSafetensors(content);
  } else {
    ReadAsJson(content);
  }
  for (const auto& [name, tensor] : named.value_or(cli::NamedTensors())) Convert(tensor);
}

}  // namespace limber::fuzz
