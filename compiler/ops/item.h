#ifndef LIMBER_COMPILER_OPS_ITEM_H_
#define LIMBER_COMPILER_OPS_ITEM_H_

#include <bitset>
#include <optional>
#include <string>
#include <vector>

#include "compiler/ops/quantize.h"
#include "compiler/ops/tensor.h"

namespace limber::ops {

// Bit r says that a tensor may have rank r.
using Ranks = std::bitset<kMaxRank + 1>;

int HighestOf(const Ranks& ranks);

// Any value that a front end handles: a tensor, a sequence of tensors, or an opaque object.
//
// A sequence whose elements are known to share one shape is a *stack*: one tensor with a leading
// axis. Appending to it grows one buffer, indexing it is a view, and stacking it is free. It turns
// into a *list* of records only when shapes may differ.
//
// A tensor whose rank depends on the data is a *choice* among optional tensors, one for each rank,
// of which one is present. Joins make choices, and compiler/ops/choice.h takes them apart.
struct Item {
  enum class Kind : uint8_t {
    kNothing,  // Joins with anything: the content of an absent optional.
    kTensor,
    kChoice,
    kEmptySequence,  // Of a type, but of no shape yet.
    kStack,
    kList,
    kObject,
  };

  static constexpr bool IsSequence(Kind kind) {
    return kind == Kind::kEmptySequence || kind == Kind::kStack || kind == Kind::kList;
  }

  Item() = default;
  Item(Tensor tensor)  // NOLINT(google-explicit-constructor)
      : Item(Kind::kTensor, tensor.value(), tensor.dtype(), tensor.rank()) {}
  Item(Kind kind, ir::Value* value, DType dtype, int rank)
      : kind(kind), value(value), dtype(dtype), rank(rank), ranks(Ranks(1) << rank) {}
  Item(Kind kind, ir::Value* value, DType dtype, const Ranks& ranks)
      : kind(kind), value(value), dtype(dtype), rank(HighestOf(ranks)), ranks(ranks) {}

  static Item Object(ir::Value* value) { return {Kind::kObject, value, DType::kBool, 0}; }
  static Item EmptySequence(DType dtype) { return {Kind::kEmptySequence, nullptr, dtype, 0}; }
  // The slices of `rows` along its first axis.
  static Item StackOf(Tensor rows) {
    return {Kind::kStack, rows.value(), rows.dtype(), rows.rank() - 1};
  }

  bool is_tensor() const { return kind == Kind::kTensor; }
  bool is_choice() const { return kind == Kind::kChoice; }
  bool has_mixed_ranks() const { return ranks.count() > 1; }
  bool is_sequence() const { return IsSequence(kind); }

  Kind kind = Kind::kNothing;
  ir::Value* value = nullptr;
  DType dtype = DType::kBool;  // Of the tensor, or of a sequence's elements.
  int rank = 0;                // Likewise: the highest of `ranks`.
  Ranks ranks = 1;             // Only a choice or a list has several.
  // A choice's alternatives, by rising rank, or a list's elements if they are known.
  std::vector<Item> members;
  // For an optional, whether it holds what the other fields describe.
  std::optional<Dim> present;
  // For a tensor that was just dequantised, what from, so that a matmul can use the integers.
  std::optional<Quantized> quantized;
  // For a constant of int8 or uint8, whether it stands for one of int4 or uint4.
  bool is_four_bit = false;
};
using Items = std::vector<Item>;

// "a float32 tensor of rank 2".
std::string Describe(const Item& item);

// A record of a tensor and its shape, and back. The extents that `dims` gives are taken on trust,
// and each of its symbols is defined here.
ir::Value* Box(Tensor x);
Tensor Unbox(Composer& c, ir::Value* record, DType dtype, const Dims& dims);
Dims NewExtents(Composer& c, int rank);

}  // namespace limber::ops

#endif  // LIMBER_COMPILER_OPS_ITEM_H_
