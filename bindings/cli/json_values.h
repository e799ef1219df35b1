// Values as JSON. A tensor is a number or nested arrays of numbers, a list is an array, an optional
// is null or its content, and a node is {"Constructor": [fields...]}, or just "Constructor". NaN
// and the infinities are written as strings, and also read bare.

#ifndef LIMBER_BINDINGS_CLI_JSON_VALUES_H_
#define LIMBER_BINDINGS_CLI_JSON_VALUES_H_

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "ir/core/signature.h"
#include "limber/value.h"

namespace limber::cli {

// `what` names the value in errors. A text that is an object, and no node of the value's type,
// holds the value under `key`. No function here recurses along a value's nodes.
absl::StatusOr<Value> ParseJsonValue(absl::string_view text, const ValueSpec& spec,
                                     const Signature& signature, const std::string& what,
                                     const std::string& key = "");

struct JsonInputs {
  std::vector<std::pair<const NamedSpec*, Value>> values;
  std::vector<std::string> other_keys;
};

// Reads an object whose keys name inputs, or else the value of `unnamed`. Gives nothing if the text
// is no object and that is null. In errors, `origin` follows the name of an input.
absl::StatusOr<std::optional<JsonInputs>> ParseJsonInputs(absl::string_view text,
                                                          const Signature& signature,
                                                          const NamedSpec* unnamed,
                                                          const std::string& origin);

// Whether a word is one of the spellings of NaN or of an infinity, such as -Infinity.
bool IsNonFiniteNumber(absl::string_view word);

std::string FormatJsonValue(const Value& root);

std::string JsonString(absl::string_view text);

}  // namespace limber::cli

#endif  // LIMBER_BINDINGS_CLI_JSON_VALUES_H_
