#ifndef LIMBER_COMPILER_ONNX_METADATA_H_
#define LIMBER_COMPILER_ONNX_METADATA_H_

#include <string>

#include "compiler/onnx/model.h"
#include "vm/metadata.h"

namespace limber::onnx {

// Reads a model as its namesake in model.h does, and with it what the file says about the model.
absl::StatusOr<Model> ReadModel(const Bytes& content, const std::string& path,
                                vm::Metadata& metadata);

}  // namespace limber::onnx

#endif  // LIMBER_COMPILER_ONNX_METADATA_H_
