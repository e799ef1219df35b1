// Tensor ops as functions from a position to a value. Fusing ops is composing those functions.

#ifndef LIMBER_COMPILER_FUSION_POSITION_H_
#define LIMBER_COMPILER_FUSION_POSITION_H_

#include <optional>
#include <vector>

#include "ir/ops.h"

namespace limber::fusion {

// One element of a tensor, in terms of a kernel's own symbols.
struct Position {
  friend bool operator==(const Position&, const Position&) = default;

  bool is_guarded(int axis) const { return guarded >> axis & 1; }

  Dims coordinates;
  // A bit for each coordinate that may lie outside the tensor. The value there is never used.
  uint64_t guarded = 0;
};

// The symbols of one kernel: its loop variables, and the indices that it reads from tensors.
class IndexSpace {
 public:
  static bool IsLocal(const Atom& symbol) { return symbol.id >= kFirstId; }
  static bool UsesLocals(const Dim& dim) { return dim.AnySymbol(IsLocal); }
  // Locals are numbered from 0 in the order they were made.
  static int NumberOf(const Atom& local) { return local.id - kFirstId; }
  static bool IsVariable(const Atom& local) { return local.limit.has_value(); }

  Dim NewVariable(const Dim& extent) { return Dim::Counter(kFirstId + count_++, extent); }
  Dim NewIndex() { return Dim::Symbol(kFirstId + count_++); }
  int count() const { return count_; }

 private:
  static constexpr int kFirstId = 1 << 30;
  int count_ = 0;
};

// The local symbols of the dims, each once.
Dims LocalsOf(absl::Span<const Dim> dims);

// Whether the dim is a sum of loop variables, each times something that does not vary in a kernel.
bool IsAffine(const Dim& dim);

// The position at which each of these ops reads its first operand.
Position ViewSource(ir::ViewOp view, const Position& at);
Position PadSource(ir::PadOp pad, const Position& at);
// Makes a variable for each reduced axis.
Position ReduceSource(ir::ReduceOp reduce, const Position& at, IndexSpace& space);

// A gather's result and a scatter's updates are laid out alike, and `at` is a position in either.
struct IndexedSource {
  Position in_data;
  Position in_indices;
  // The index tensors that must be read, and the symbols that stand for them in `in_data`.
  ir::Values index_tensors;
  Dims index_symbols;
  Dims index_extents;
};
IndexedSource IndexedSourceOf(const ir::Value* data, int axis, const ir::Values& indices,
                              const Position& at, IndexSpace& space);
IndexedSource IndexedSourceOf(const auto& gather_or_scatter, const Position& at,
                              IndexSpace& space) {
  return IndexedSourceOf(gather_or_scatter.data(), gather_or_scatter.axis(),
                         gather_or_scatter.indices(), at, space);
}

// A tensor as strides into the dense tensor under its views, or into an irregular view among them.
struct Strided {
  ir::Value* base;
  Dim offset;
  Dims strides;
};
// Nothing if a view's coordinates are not affine.
std::optional<Strided> StridedOf(ir::Value* value);
// The value as a dense tensor of its own.
Strided Dense(ir::Value* value);
// The same as StridedOf, but only if the elements lie in one run, in order.
std::optional<Strided> ContiguousOf(ir::Value* value);

// The value in place if its last axis is contiguous, and else as a dense copy.
Strided InRuns(ir::Value* value);

// How a matmul reads its operands: in place if it can, else from a dense copy.
inline Strided LhsOf(ir::MatMulOp matmul) { return InRuns(matmul.lhs()); }
Strided RhsOf(ir::MatMulOp matmul);
// Whether the value is a matrix of weights, which as a right-hand side is packed at compile time.
bool IsWeightMatrix(ir::Value* value);
inline bool HasPackedWeights(ir::MatMulOp matmul) { return IsWeightMatrix(matmul.rhs()); }

}  // namespace limber::fusion

#endif  // LIMBER_COMPILER_FUSION_POSITION_H_
