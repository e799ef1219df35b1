#ifndef LIMBER_COMPILER_ONNX_OPS_LINEAR_H_
#define LIMBER_COMPILER_ONNX_OPS_LINEAR_H_

#include "compiler/onnx/node.h"

namespace limber::onnx {

// What Gemm gives.
absl::StatusOr<Tensor> MultiplyAndAdd(const Node& n);

}  // namespace limber::onnx

#endif  // LIMBER_COMPILER_ONNX_OPS_LINEAR_H_
