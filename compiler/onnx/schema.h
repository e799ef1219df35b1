// What the specification lets a node have, in each opset. Importers can rely on it: the attributes
// that they find have the right types, and nothing is there that the node's opset lacks.

#ifndef LIMBER_COMPILER_ONNX_SCHEMA_H_
#define LIMBER_COMPILER_ONNX_SCHEMA_H_

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "compiler/onnx/model.h"

namespace limber::onnx {

// The newest opset of a domain whose rules are known. The standard domain is "".
int NewestOpset(absl::string_view domain);

// The message of an error continues a sentence that starts with the node. An opset that is newer
// than the newest known has the rules of that one.
absl::Status CheckAgainstSchema(const NodeDef& node);

}  // namespace limber::onnx

#endif  // LIMBER_COMPILER_ONNX_SCHEMA_H_
