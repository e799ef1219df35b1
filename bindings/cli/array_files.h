// Files of arrays: NumPy's .npy and .npz, and .safetensors.

#ifndef LIMBER_BINDINGS_CLI_ARRAY_FILES_H_
#define LIMBER_BINDINGS_CLI_ARRAY_FILES_H_

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "limber/value.h"
#include "support/bytes.h"

namespace limber::cli {

using NamedTensors = std::vector<std::pair<std::string, Tensor>>;
// The entries of an archive that are no arrays of numbers, each with the error for its use.
using OtherEntries = std::map<std::string, absl::Status>;

// Read versions 1 to 3 in either byte order and either layout, and give native row-major tensors.
// Errors are worded to follow the file's name.
absl::StatusOr<Tensor> ParseNpy(absl::string_view file);
// Without `others`, any such entry is an error.
absl::StatusOr<NamedTensors> ParseNpz(absl::string_view file, OtherEntries* others = nullptr);

// The file must pass IsSafetensors.
absl::StatusOr<NamedTensors> ParseSafetensors(absl::string_view file);

bool IsNpy(absl::string_view file);
bool IsNpz(absl::string_view file);
bool IsSafetensors(absl::string_view file);

// NumPy has no bfloat16, so that is written as float32.
std::string FormatNpy(const Tensor& tensor);
absl::StatusOr<std::string> FormatNpz(const NamedTensors& tensors);

}  // namespace limber::cli

#endif  // LIMBER_BINDINGS_CLI_ARRAY_FILES_H_
