// How the lite runtime gets its code: it must be given it.

#include "bindings/cpp/native_code.h"
#include "support/status.h"
#include "support/text.h"

namespace limber {

absl::StatusOr<Executable> Executable::Load(const std::string& path) {
  RETURN_IF_ERROR(ReadWithFingerprint(path).status());
  return absl::FailedPreconditionError(
      absl::StrCat(Quoted(path), " needs its native code, since the lite runtime has no compiler",
                   "\n  hint: make that with vmcompile --native, and name it when loading"));
}

absl::StatusOr<Executable> Executable::Load(const std::string& path,
                                            const std::string& native_code) {
  return LoadWithNativeCode(path, native_code, /*load_faster=*/nullptr);
}

}  // namespace limber
