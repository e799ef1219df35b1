#include "bindings/cpp/native_code.h"

#include "bindings/cpp/internals.h"
#include "kernels/cpu/native_backend.h"
#include "support/files.h"
#include "support/status.h"
#include "support/text.h"
#include "vm/format/file.h"

namespace limber {

absl::StatusOr<FingerprintedProgram> ReadWithFingerprint(const std::string& path) {
  ASSIGN_OR_RETURN(const Bytes file, MapFile(path));
  absl::StatusOr<vm::Program> program = vm::ParseProgram(file);
  RETURN_IF_ERROR(Prefixed(Quoted(path) + " ", program.status()));
  if (program->target != vm::Target::kCpu)
    return Unsupported(Quoted(path), " is for CUDA, and native code is made only for CPUs");
  // These bytes hold the checksum of the rest, which parsing has checked.
  constexpr size_t kHeaderBytes = 40;
  const uint64_t hash = StableHash(file.view().substr(0, kHeaderBytes));
  return FingerprintedProgram{*std::move(program), absl::StrCat(absl::Hex(hash, absl::kZeroPad16))};
}

absl::StatusOr<Executable> LoadWithNativeCode(const std::string& path, const std::string& library,
                                              kernels::cpu::RoutineLoader load_faster) {
  ASSIGN_OR_RETURN(FingerprintedProgram file, ReadWithFingerprint(path));
  const kernels::cpu::NativeBackend backend({library, path, file.fingerprint, load_faster});
  return Internals::Load(std::move(file.program), backend);
}

}  // namespace limber
