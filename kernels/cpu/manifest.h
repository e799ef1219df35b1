// What a library of native code says of itself. It is an ELF note, so it can be read without
// loading the library, on any machine, and after `strip`.

#ifndef LIMBER_KERNELS_CPU_MANIFEST_H_
#define LIMBER_KERNELS_CPU_MANIFEST_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "kernels/cpu/processor.h"

namespace limber::kernels::cpu {

// The version, and a hash of the sources on which generated code and its callers must agree.
const char* ThisRelease();

struct Manifest {
  std::string release;
  std::string executable;  // Its fingerprint.
  Processor processor;
};

// The library's symbols for the note, and for an array to be filled with the addresses of
// Helpers().
inline constexpr char kNoteName[] = "limber_note";
inline constexpr char kHelpersName[] = "limber_helpers";

// The whole note, with its header.
std::string NoteOf(const Manifest& manifest);

// Errors are worded to follow the file's name.
absl::StatusOr<Manifest> ReadManifest(absl::string_view library);

}  // namespace limber::kernels::cpu

#endif  // LIMBER_KERNELS_CPU_MANIFEST_H_
