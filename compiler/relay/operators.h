// Relay's operators, as one table over the composite library. A new one is a function and a row,
// in the file of its family under operators/.

#ifndef LIMBER_COMPILER_RELAY_OPERATORS_H_
#define LIMBER_COMPILER_RELAY_OPERATORS_H_

#include <string>
#include <vector>

#include "compiler/relay/context.h"
#include "compiler/relay/operation.h"

namespace limber::relay {

using Result = absl::StatusOr<Term>;

// As many arguments as a tuple may have.
inline constexpr int kManyArguments = 1 << 16;

struct OperatorRow {
  const char* name;
  Result (*build)(const Operation&);
  int least_arguments;
  int most_arguments = least_arguments;
};
absl::Span<const OperatorRow> ArithmeticOperators();
absl::Span<const OperatorRow> DetectionOperators();
absl::Span<const OperatorRow> ImageOperators();
absl::Span<const OperatorRow> IndexingOperators();
absl::Span<const OperatorRow> NetworkOperators();
absl::Span<const OperatorRow> QuantizedOperators();
absl::Span<const OperatorRow> RearrangingOperators();
absl::Span<const OperatorRow> SequenceOperators();
absl::Span<const OperatorRow> ShapeOperators();
absl::Span<const OperatorRow> WindowOperators();

Term ApplyOperator(Context& context, const std::string& name, const Terms& given,
                   const Attributes& attributes);

// In alphabetical order.
std::vector<std::string> OperatorNames();

inline Term TupleOf(const Tensors& tensors) {
  return Term::Tuple(Terms(tensors.begin(), tensors.end()));
}

}  // namespace limber::relay

#endif  // LIMBER_COMPILER_RELAY_OPERATORS_H_
