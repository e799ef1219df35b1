#ifndef LIMBER_COMPILER_ONNX_IMPORT_H_
#define LIMBER_COMPILER_ONNX_IMPORT_H_

#include <string>
#include <vector>

#include "compiler/onnx/model.h"
#include "ir/graph.h"

namespace limber::onnx {

// Those that pins may name, with or without a default.
std::vector<NamedSpec> AllInputs(const Model& model);

absl::StatusOr<ir::Module> Import(const Model& model, const ops::Pins& pins,
                                  std::vector<std::string>& warnings);

}  // namespace limber::onnx

#endif  // LIMBER_COMPILER_ONNX_IMPORT_H_
