// The formats of GGUF files, in which each block of weights has its own scales.

#ifndef LIMBER_COMPILER_OPS_BLOCK_FORMATS_H_
#define LIMBER_COMPILER_OPS_BLOCK_FORMATS_H_

#include "absl/strings/string_view.h"
#include "compiler/ops/tensor.h"

namespace limber::ops {

struct BlockFormat {
  absl::string_view name;  // Such as "q4_0".
  int elements;
  int bytes;
  // From uint8 [blocks, bytes] to float32 [blocks, elements].
  Tensor (*decode)(Tensor blocks);
};

// All but those that need a codebook of vectors, whose names start with iq1, iq2 or iq3.
absl::Span<const BlockFormat> BlockFormats();

}  // namespace limber::ops

#endif  // LIMBER_COMPILER_OPS_BLOCK_FORMATS_H_
