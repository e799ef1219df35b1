#ifndef LIMBER_COMPILER_ONNX_PROTO_DESCRIBE_H_
#define LIMBER_COMPILER_ONNX_PROTO_DESCRIBE_H_

#include "onnx.pb.h"
#include "vm/metadata.h"

namespace limber::onnx {

// All but the external files, which only reading the tensors finds.
vm::Metadata Describe(const ::onnx::ModelProto& model);

}  // namespace limber::onnx

#endif  // LIMBER_COMPILER_ONNX_PROTO_DESCRIBE_H_
