// Pairs an executable file with code that was compiled for it ahead of time.

#ifndef LIMBER_BINDINGS_CPP_NATIVE_CODE_H_
#define LIMBER_BINDINGS_CPP_NATIVE_CODE_H_

#include <string>

#include "absl/status/statusor.h"
#include "kernels/cpu/binding.h"
#include "limber/limber.h"
#include "vm/program.h"

namespace limber {

// A program that native code can be made for, and what ties that code to its file.
struct FingerprintedProgram {
  vm::Program program;
  std::string fingerprint;
};
absl::StatusOr<FingerprintedProgram> ReadWithFingerprint(const std::string& path);

absl::StatusOr<Executable> LoadWithNativeCode(const std::string& path, const std::string& library,
                                              kernels::cpu::RoutineLoader load_faster);

}  // namespace limber

#endif  // LIMBER_BINDINGS_CPP_NATIVE_CODE_H_
