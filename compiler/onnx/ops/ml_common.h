// What the ops of ai.onnx.ml share.

#ifndef LIMBER_COMPILER_ONNX_OPS_ML_COMMON_H_
#define LIMBER_COMPILER_ONNX_OPS_ML_COMMON_H_

#include <vector>

#include "compiler/onnx/node.h"

namespace limber::onnx {

// Fails if the node has one of these attributes, which hold strings.
absl::Status RefuseStrings(const Node& n, std::initializer_list<const char*> attributes);

// The numbers of an attribute of integers, of floats or of a tensor. None if it is left out.
std::vector<Scalar> ReadScalars(const Node& n, const std::string& name);

// The input as [examples, features]. A vector is one example.
absl::StatusOr<Tensor> ReadExamples(const Node& n, DType type);

// The int64 labels of two or more classes.
absl::StatusOr<std::vector<int64_t>> ReadLabels(const Node& n, const std::string& name);
// The label of the first class with the top score in each row.
Tensor TopLabels(const std::vector<int64_t>& labels, Tensor scores);
// The scores of both classes, from a column of margins in favour of the second.
Tensor BothClasses(Tensor margins);

// In the order of TreeEnsemble's codes.
enum class PostTransform : uint8_t { kNone, kSoftmax, kLogistic, kSoftmaxZero, kProbit };
absl::StatusOr<PostTransform> ReadPostTransform(const Node& n);
Tensor Transformed(PostTransform transform, Tensor scores);

}  // namespace limber::onnx

#endif  // LIMBER_COMPILER_ONNX_OPS_ML_COMMON_H_
