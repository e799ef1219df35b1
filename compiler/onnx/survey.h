#ifndef LIMBER_COMPILER_ONNX_SURVEY_H_
#define LIMBER_COMPILER_ONNX_SURVEY_H_

#include "absl/status/status.h"
#include "compiler/onnx/model.h"
#include "compiler/ops/composer.h"

namespace limber::onnx {

// Checks that every node, whether it can run or not, is of a supported op and keeps to its schema.
// Names all the unsupported ops at once, and warns of opsets that are newer than the known ones.
absl::Status CheckOps(const Model& model, ops::Composer& c);

}  // namespace limber::onnx

#endif  // LIMBER_COMPILER_ONNX_SURVEY_H_
