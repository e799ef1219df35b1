#include "vm/loaded_program.h"

#include <algorithm>

#include "ir/core/limits.h"
#include "support/arithmetic.h"
#include "support/status.h"
#include "vm/gather_constants.h"
#include "vm/interpreter.h"

namespace limber::vm {

absl::StatusOr<std::unique_ptr<const LoadedProgram>> LoadedProgram::Load(
    Program program, const kernels::Backend& backend) {
  std::unique_ptr<LoadedProgram> loaded(new LoadedProgram(std::move(program)));
  RETURN_IF_ERROR(loaded->LoadCode(backend));
  const std::optional<Startup>& startup = loaded->program_.startup;
  loaded->host_constants_ = loaded->program_.constants;
  for (const int64_t bytes : startup ? startup->result_bytes : std::vector<int64_t>()) {
    char* unwritten = nullptr;
    loaded->host_constants_.push_back(Bytes::Allocate(bytes, &unwritten));
  }
  if (loaded->device() == nullptr)
    GatherConstants(loaded->program_, loaded->regions_, loaded->host_constants_);
  for (const Bytes& constant : loaded->host_constants_) {
    loaded->constants_.push_back(
        {nullptr, const_cast<char*>(constant.data()), static_cast<int64_t>(constant.size())});
    loaded->constant_bytes_ += constant.size();
  }
  if (loaded->device() != nullptr) RETURN_IF_ERROR(loaded->UploadConstants());
  if (startup)
    RETURN_IF_ERROR(Prefixed("while computing the model's constants: ", loaded->RunStartup()));
  return loaded;
}

absl::Status LoadedProgram::LoadCode(const kernels::Backend& backend) {
  std::vector<const kernels::Kernel*> kernels;
  for (const kernels::Kernel& kernel : program_.kernels) kernels.push_back(&kernel);
  regions_ = FindRegions(program_);
  std::vector<const kernels::Region*> regions;
  for (const LoopRegion& loop : regions_) regions.push_back(&loop.region);
  ASSIGN_OR_RETURN(kernels_, backend.Load(kernels, regions));
  for (int number = 0; number < Count(kernels_.regions); ++number) {
    if (kernels_.regions[number] == nullptr) continue;
    if (functions_with_regions_.empty()) functions_with_regions_ = program_.functions;
    const LoopRegion& loop = regions_[number];
    std::vector<Word>& code = functions_with_regions_[loop.function].code;
    if (device() == nullptr) code[loop.begin] = kFirstRegionOpcode + number;
    for (int s = 0; device() != nullptr && s < Count(loop.offsets); ++s) {
      if (loop.region.steps[s].kind == kernels::Step::Kind::kLoop)
        code[loop.offsets[s]] = kFirstRegionOpcode + number;
    }
  }
  return absl::OkStatus();
}

absl::Status LoadedProgram::RunStartup() {
  allocator::Pool pool({.limit = 4 * kMaxStartupBytes});
  std::unique_ptr<kernels::Stream> stream;
  if (device() != nullptr) {
    ASSIGN_OR_RETURN(stream, device()->NewStream(&pool));
    stream->Begin(nullptr);
  }
  Interpreter interpreter(this, &pool, stream.get());
  std::vector<Ref> results;
  absl::Status status = interpreter.Run(results, {}, program_.startup->function);
  size_t constant = program_.constants.size();
  for (const Ref& result : results) {
    char* on_host = const_cast<char*>(host_constants_[constant].data());
    const Ref& home = constants_[constant++];
    if (AsRecord(result) != nullptr || result.bytes != home.bytes) {
      status.Update(
          absl::DataLossError("the executable is malformed: a result has the wrong size"));
    } else if (stream != nullptr) {
      stream->Copy(home.data, result.data, result.bytes);
      stream->Download(on_host, result.data, result.bytes);
    } else {
      CopyBytes(on_host, result.data, result.bytes);
    }
    interpreter.heap().Release(result);
  }
  if (stream != nullptr) status.Update(stream->End());
  return status;
}

absl::Status LoadedProgram::UploadConstants() {
  int64_t total = 0;
  for (const Ref& constant : constants_)
    total += RoundUp(constant.bytes, kernels::kConstantAlignment);
  absl::StatusOr<std::shared_ptr<char>> memory = device()->Allocate(total);
  RETURN_IF_ERROR(Prefixed(absl::StrCat("the weights take ", total, " bytes: "), memory.status()));
  device_constants_ = *std::move(memory);

  allocator::Pool unused;
  ASSIGN_OR_RETURN(const std::unique_ptr<kernels::Stream> stream, device()->NewStream(&unused));
  stream->Begin(nullptr);
  char* next = device_constants_.get();
  for (Ref& constant : constants_) {
    stream->Upload(next, constant.data, constant.bytes);
    constant.data = next;
    next += RoundUp(constant.bytes, kernels::kConstantAlignment);
  }
  return stream->End();
}

Ref LoadedProgram::OnHost(const Ref& part) const {
  const auto whole = std::ranges::upper_bound(constants_, part.data, {}, &Ref::data) - 1;
  const char* start = host_constants_[whole - constants_.begin()].data();
  return {nullptr, const_cast<char*>(start) + (part.data - whole->data), part.bytes};
}

}  // namespace limber::vm
