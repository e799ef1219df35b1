#ifndef LIMBER_KERNELS_CPU_LLVM_NEST_PLAN_H_
#define LIMBER_KERNELS_CPU_LLVM_NEST_PLAN_H_

#include <optional>
#include <vector>

#include "kernels/cpu/abi.h"
#include "kernels/description.h"

namespace limber::kernels::cpu {

// Of a tile's rows.
inline constexpr int kTransposedRows = 16;
// A strip is on the stack, and has a cache line for each term.
inline constexpr int kMaxStripTerms = 1024;
// Fewer rows do not repay its copy.
inline constexpr int kLeastStripRows = 32;

// The shape of a kernel's loop nest. It takes its rows one by one, unless a group of them gains
// from going through the columns together. A group lies along the innermost row variable.
struct NestPlan {
  NestPlan(const Kernel& kernel, const Target& target);

  int LanesFor(const Size& extent) const;

  bool vectorizes_columns;
  int max_lanes;
  int rows_in_group = 1;
  // A reduction that each lane has to itself, such as a filter's. A group's run side by side, which
  // hides their latency and shares what they load alike.
  std::optional<int> shared_reduction;
  // A load of its long run of terms that all rows share, such as a float64 product's right side.
  // Its lines lie far apart and evict each other, so the rows read a copy of one vector's strip of
  // it.
  std::optional<int> strip;
  // Or else, loads that are contiguous down the rows. A group transposes a tile of each.
  std::vector<int> transposed_loads;
  // Subscripts that rise with the columns and may leave their range, and a pad's tests of such. A
  // vector whose first and last lanes pass them needs no masks.
  std::vector<Subscript> edge_subscripts;
  std::vector<int> edge_tests;
};

// A reduction's operand, as a term and the conditions without which it is the identity.
struct Term {
  Term(const Kernel& kernel, const Node& reduce);

  std::vector<int> conditions;
  int value;
};

}  // namespace limber::kernels::cpu

#endif  // LIMBER_KERNELS_CPU_LLVM_NEST_PLAN_H_
