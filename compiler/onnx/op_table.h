// The supported ops. A new one is a function and a row, in the file of its family under ops/. One
// from outside the standard also needs a row in schema.cc.

#ifndef LIMBER_COMPILER_ONNX_OP_TABLE_H_
#define LIMBER_COMPILER_ONNX_OP_TABLE_H_

#include <string>
#include <vector>

#include "compiler/onnx/node.h"

namespace limber::onnx {

enum class Takes : uint8_t {
  // Tensors, with 16-bit floats widened to float32 on the way in and narrowed on the way out.
  kNumbers,
  // Tensors, as they are.
  kTensors,
  // Constants of int4 and uint4 too, which arrive as int8 and uint8.
  kCodes,
  // Tensors, sequences and optionals.
  kAnything,
};

struct OpRow {
  const char* name;
  absl::Status (*import)(Node&);
  int required_inputs;
  Takes takes = Takes::kNumbers;
};

struct OpFamily {
  const char* title;
  absl::Span<const OpRow> rows;
};

const std::vector<OpFamily>& OpFamilies();
// Null if the op is not supported.
const OpRow* FindOp(const std::string& name);

// The manual's page of supported ops, in Markdown.
std::string ListSupportedOps();

OpFamily ElementwiseOps();
OpFamily CreationOps();
OpFamily ShapeOps();
OpFamily IndexingOps();
OpFamily ReductionOps();
OpFamily LinearOps();
OpFamily NormalizationOps();
OpFamily RecurrentOps();
OpFamily ControlFlowOps();
OpFamily SequenceOps();
OpFamily AttentionOps();
OpFamily WindowOps();
OpFamily QuantizationOps();
OpFamily SignalOps();
OpFamily ResizeOps();
OpFamily VisionOps();
OpFamily RandomOps();
OpFamily ExponentialOps();
OpFamily FeedForwardOps();
OpFamily PackingOps();
OpFamily DeformableOps();
OpFamily NGramOps();
OpFamily FeatureOps();
OpFamily PredictorOps();
OpFamily TreeOps();
OpFamily FusedOps();
OpFamily FusedAttentionOps();
OpFamily BlockOps();
OpFamily FusedQuantizationOps();

}  // namespace limber::onnx

#endif  // LIMBER_COMPILER_ONNX_OP_TABLE_H_
