// What the text of a function says about how it recurses.

#ifndef LIMBER_COMPILER_RELAY_RECURSION_H_
#define LIMBER_COMPILER_RELAY_RECURSION_H_

#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "compiler/relay/ast.h"

namespace limber::relay {

// How the paths through an expression in tail position end.
enum class Ending : uint8_t { kReturns, kRepeats, kEither };

struct Recursion {
  Recursion(const Program& program, const Function& function);

  bool IsSelfCall(const Expr& expr) const;
  Ending EndingOf(const Expr& expr) const;
  // Whether this unwinds a type of list that is a field of the nodes that `other` matches.
  bool WalksFieldOf(const Recursion& other) const;

  const Function& function;
  absl::flat_hash_map<const Expr*, Ending> endings;

  // It calls itself in tail position, so it is a loop.
  bool loops = false;
  // All that it computes before it knows whether to repeat is cheap, and can be done twice.
  bool decides_cheaply = true;
  // The parameter that the whole body is a match of, by constructors with plain fields.
  std::optional<int> matched_parameter;
  const Adt* matched_type = nullptr;
  // That parameter, if it walks it to the end, as a list, one cell in each iteration.
  std::optional<int> folded_parameter;
  // The other parameters that such a loop changes.
  std::vector<int> accumulators;

  // A structural recursion always calls itself on each subtree of the matched parameter and on
  // nothing else, and passes the other parameters on unchanged. Either some node has several
  // subtrees, or the parameter is a chain, such as a list.
  bool is_over_tree = false;
  std::optional<int> unwound_parameter;
};

// Whether the field is of the constructor's own type.
bool IsSubtree(const Constructor& constructor, int field);

}  // namespace limber::relay

#endif  // LIMBER_COMPILER_RELAY_RECURSION_H_
