// How the full runtime gets its code: it generates it, unless it is given some.

#include "bindings/cpp/internals.h"
#include "bindings/cpp/native_code.h"
#include "kernels/cpu/backend.h"
#include "kernels/cpu/onednn/convolution.h"
#include "kernels/cuda/backend.h"
#include "support/status.h"
#include "vm/format/file.h"

namespace limber {

absl::StatusOr<Executable> Executable::Load(const std::string& path) {
  ASSIGN_OR_RETURN(vm::Program program, vm::ReadProgram(path));
  return Internals::Load(std::move(program));
}

absl::StatusOr<Executable> Executable::Load(const std::string& path,
                                            const std::string& native_code) {
  return LoadWithNativeCode(path, native_code, kernels::cpu::LoadWithOneDnn);
}

absl::StatusOr<Executable> Internals::Load(vm::Program program) {
  const kernels::cpu::CpuBackend cpu;
  if (program.target == vm::Target::kCpu) return Load(std::move(program), cpu);
  const kernels::cuda::CudaBackend cuda(&cpu, {.allow_tf32 = program.allow_tf32});
  return Load(std::move(program), cuda);
}

}  // namespace limber
