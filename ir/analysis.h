// Questions about ops and blocks that several passes ask.

#ifndef LIMBER_IR_ANALYSIS_H_
#define LIMBER_IR_ANALYSIS_H_

#include <optional>

#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "ir/ops.h"

namespace limber::ir {

// A set of values and symbols.
class Definitions {
 public:
  Definitions() = default;
  // The block's parameters and the results of its own ops.
  explicit Definitions(const Block& block);

  void Add(const Bundle& bundle);
  void Remove(const Bundle& bundle);
  void Add(const Value* value) { values_.insert(value); }
  void Add(const Atom& symbol) { symbols_.insert(symbol.id); }

  bool Contains(const Value* value) const { return values_.contains(value); }
  bool Contains(const Atom& symbol) const { return symbols_.contains(symbol.id); }
  bool ContainsAnyOf(const Bundle& bundle) const;

  bool UsedBy(const Dim& dim) const;
  bool UsedBy(absl::Span<const Dim> dims) const;
  // Includes uses in its types and regions.
  bool UsedBy(const Op& op) const;

 private:
  absl::flat_hash_set<const Value*> values_;
  absl::flat_hash_set<int> symbols_;
};

// Visits the block's ops and those nested in them, each op before its regions.
void ForEachOp(const Block& block, absl::FunctionRef<void(Op&)> visit);

// Visits every block of the module, each after those nested in it. `visit` may change the block.
void ForEachBlock(const Module& module, absl::FunctionRef<void(Block&)> visit);

// Visit what the op and all that is nested in it use, whether defined inside or outside.
void ForEachUsedValue(const Op& op, absl::FunctionRef<void(Value*)> visit);
void ForEachUsedDim(const Op& op, absl::FunctionRef<void(const Dim&)> visit);

// The values, constants aside, and the symbols that a block uses and does not define.
Bundle CapturesOf(const Block& block);

// Whether the op can fail or fail to end, and so must run even if its results are not used.
bool HasEffect(const Op& op);

// What each iteration adds to a carried integer, if that is the same in all of them.
std::optional<Dim> InductionStep(const Carry<Dim>& carry, const Definitions& in_body);

bool IsCommutative(ScalarFn fn);

std::optional<int64_t> StaticElementCount(const Type& type);

// The value under all the views that make `value`.
Value* BaseOf(Value* value);

// Whether it is a view, along whose last axis neighbours lie at uneven distances, as in a
// reflection.
bool IsIrregularView(const Value* value);

// Whether the value is a constant or a view of one that does not vary.
bool IsConstant(const Value* value);

// The one element that a constant or a view of it holds everywhere, if there is just one.
std::optional<Scalar> AsSplat(const Value* value);
bool IsSplatOf(const Value* value, double number);

// The elements of a small tensor of integers or booleans, if they are known as dims.
inline constexpr int kMaxDimElements = 64;
std::optional<Dims> AsDims(const Value* value);
bool CanHoldDims(const Type& type);

}  // namespace limber::ir

#endif  // LIMBER_IR_ANALYSIS_H_
