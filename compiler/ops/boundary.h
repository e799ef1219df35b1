// A model's inputs and outputs, which are records as ir/core/signature.h describes.

#ifndef LIMBER_COMPILER_OPS_BOUNDARY_H_
#define LIMBER_COMPILER_OPS_BOUNDARY_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/ops/item.h"

namespace limber::ops {

// Fixes the input extents that have these labels. A label that no input has is an error.
absl::Status PinExtents(const std::map<std::string, int64_t>& extents,
                        std::vector<NamedSpec>& inputs);

// Adds a parameter to the entry function, which is the current scope, and to the signature.
absl::StatusOr<Item> AddInput(Composer& c, const NamedSpec& input);

// The run's key, from any scope of the entry function. The first call adds it as an input.
Tensor RandomKey(Composer& c);

ir::Value* ToRecord(Composer& c, const Item& item);
ValueSpec SpecOf(const Item& item);

// A spec that covers both, for an output that has several versions.
ValueSpec WidenSpec(Composer& c, const std::optional<ValueSpec>& so_far, const ValueSpec& spec);

}  // namespace limber::ops

#endif  // LIMBER_COMPILER_OPS_BOUNDARY_H_
