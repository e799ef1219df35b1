// The .vmexe file. docs/format.md gives the layout.

#ifndef LIMBER_VM_FORMAT_FILE_H_
#define LIMBER_VM_FORMAT_FILE_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "vm/program.h"

namespace limber::vm {

inline constexpr uint32_t kFormatVersion = 2;

absl::Status SaveProgram(const Program& program, const std::string& path);
Bytes SerializeProgram(const Program& program);
// A file of the current version around any description.
Bytes AssembleFile(std::string description, absl::Span<const Bytes> constants);

// The result is verified, and its constants lie in `file` itself, which must be aligned to a cache
// line. Errors are worded to follow the file's name.
absl::StatusOr<Program> ParseProgram(const Bytes& file);

// Maps a file and parses it. Errors name the file.
absl::StatusOr<Program> ReadProgram(const std::string& path);

// Makes the checksum match the rest of a file, so that tests can get past it.
void RepairChecksum(std::string& file);

}  // namespace limber::vm

#endif  // LIMBER_VM_FORMAT_FILE_H_
