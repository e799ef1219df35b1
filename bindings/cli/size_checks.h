// Runs a program's entry on symbolic sizes, to prove that it fails for a whole set of them.

#ifndef LIMBER_BINDINGS_CLI_SIZE_CHECKS_H_
#define LIMBER_BINDINGS_CLI_SIZE_CHECKS_H_

#include <map>
#include <vector>

#include "absl/types/span.h"
#include "ir/core/dim.h"
#include "vm/program.h"

namespace limber::cli {

// Symbols from this id on stand for what the sizes do not determine.
inline constexpr int kFirstUnknown = 1 << 24;

struct SizeOutcome {
  // False means "not proved".
  bool must_fail = false;
  // The conditions of the checks that were met and not decided, on any path.
  Dims checks = {};
  // The constants that something was divided by.
  std::vector<int64_t> divisors = {};
};

class SizeChecks {
 public:
  // The program must be verified, and must outlive this.
  explicit SizeChecks(const vm::Program& program);

  // `shapes` has the extents of each input, or none where it is not a tensor of known rank.
  // `untrue` are comparisons, or their negations, that are taken not to hold.
  // All runs share a budget of work. Once it is spent, they prove nothing.
  SizeOutcome Run(absl::Span<const Dims> shapes, absl::Span<const Dim> untrue = {}) const;

 private:
  class Walk;

  const vm::Function& entry_;
  std::map<size_t, vm::Instruction> code_;  // By offset.
  mutable int64_t work_left_ = 3'000'000;   // In registers that are copied, or the like.
};

}  // namespace limber::cli

#endif  // LIMBER_BINDINGS_CLI_SIZE_CHECKS_H_
