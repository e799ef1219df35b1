// The part of a .vmexe that holds all but the constants.

#ifndef LIMBER_VM_FORMAT_DESCRIPTION_H_
#define LIMBER_VM_FORMAT_DESCRIPTION_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "vm/program.h"

namespace limber::vm {

// A program that is read but not verified, and whose constants are still to be found in the file.
struct Description {
  Program program;
  std::vector<uint64_t> constant_bytes;
};

// In the current version, as program.fbs gives it.
std::string WriteDescription(const Program& program);

// Errors are worded to follow the file's name. The bytes must be aligned for any number.
absl::StatusOr<Description> ReadDescription(absl::string_view bytes);
absl::StatusOr<Description> ReadDescriptionOfVersion1(absl::string_view bytes);

}  // namespace limber::vm

#endif  // LIMBER_VM_FORMAT_DESCRIPTION_H_
