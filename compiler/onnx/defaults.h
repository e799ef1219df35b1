// An initializer that is also listed as an input is a default, which a caller may replace. But old
// exporters list every weight that way, and weights are much faster as constants. No field of the
// file tells the two apart, so their uses do.

#ifndef LIMBER_COMPILER_ONNX_DEFAULTS_H_
#define LIMBER_COMPILER_ONNX_DEFAULTS_H_

#include <set>

#include "compiler/onnx/model.h"

namespace limber::onnx {

// The model's defaulted inputs that are better compiled as constants: the weights of products,
// convolutions, recurrent layers and embeddings. If the model lists all its initializers, and such
// a weight is among them or its IR version demands the listing, then the listing says nothing, and
// only first states and single floats in arithmetic are left as defaults.
std::set<ValueId> FindWeights(const Model& model);

// What may be given in place of the initializer.
NamedSpec SpecOf(const Model& model, const DefaultedInput& input);

}  // namespace limber::onnx

#endif  // LIMBER_COMPILER_ONNX_DEFAULTS_H_
