// Constant tables that the compiler works out, and searches in them.

#ifndef LIMBER_COMPILER_OPS_TABLE_H_
#define LIMBER_COMPILER_OPS_TABLE_H_

#include <map>

#include "absl/functional/function_ref.h"
#include "compiler/ops/tensor.h"

namespace limber::ops {

// A constant vector, with the elements cast to `type`.
Tensor Table(Composer& c, DType type, absl::Span<const Scalar> elements);
Tensor IntegerTable(Composer& c, DType type, absl::Span<const int64_t> elements);
Tensor FloatTable(Composer& c, DType type, absl::Span<const double> elements);

// table[indices], for indices of any integer type that are known to be in range.
Tensor Entries(Tensor table, Tensor indices);

// For each key, the last position below `count` whose entry is at most the key, or else 0. The
// entries ascend, and `entry_at` gives those at int64 positions.
Tensor LastAtMost(Tensor keys, const Dim& count, absl::FunctionRef<Tensor(Tensor)> entry_at);

// What each int64 key maps to, or `fallback`.
Tensor LookUp(const std::map<int64_t, int64_t>& map, Tensor keys, int64_t fallback);

}  // namespace limber::ops

#endif  // LIMBER_COMPILER_OPS_TABLE_H_
