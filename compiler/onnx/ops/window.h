// The attributes that convolutions and pools share.

#ifndef LIMBER_COMPILER_ONNX_OPS_WINDOW_H_
#define LIMBER_COMPILER_ONNX_OPS_WINDOW_H_

#include "compiler/onnx/node.h"
#include "compiler/ops/window.h"

namespace limber::onnx {

// The strides, dilations and explicit padding. Any `kernel_shape` must agree with the kernel.
absl::StatusOr<ops::Window> ReadWindow(const Node& n, const Dims& kernel);

// What Conv and AveragePool give.
absl::StatusOr<Tensor> ConvolveInputs(const Node& n);
absl::StatusOr<Tensor> AverageWindows(const Node& n, Tensor x);

}  // namespace limber::onnx

#endif  // LIMBER_COMPILER_ONNX_OPS_WINDOW_H_
