#ifndef LIMBER_BINDINGS_CLI_INPUTS_H_
#define LIMBER_BINDINGS_CLI_INPUTS_H_

#include <map>
#include <string>
#include <vector>

#include "bindings/cli/array_files.h"
#include "ir/core/signature.h"

namespace limber::cli {

// Every array of an .npz or .safetensors file, or the one of an .npy file under an empty name.
// Without `others`, an entry that is no array of numbers is an error.
absl::StatusOr<NamedTensors> ReadArrays(const std::string& path, OtherEntries* others = nullptr);

// A value for `input` from an .npy, .npz or JSON file, or from a literal such as 16000 or [1, 2].
absl::StatusOr<Value> ReadValue(const std::string& source, const NamedSpec& input,
                                const Signature& signature, std::vector<std::string>& notes);

struct Inputs {
  std::vector<Value> positional;
  std::map<std::string, Value> overrides;
};

// The inputs of a program with this signature, from arguments that are NAME=SOURCE, or an archive
// or a JSON object that names its own.
absl::StatusOr<Inputs> BindInputs(const std::vector<std::string>& arguments,
                                  const Signature& signature, std::vector<std::string>& notes);

}  // namespace limber::cli

#endif  // LIMBER_BINDINGS_CLI_INPUTS_H_
