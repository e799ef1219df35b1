#include "compiler/relay/operators.h"

#include <algorithm>

#include "support/text.h"

namespace limber::relay {
namespace {

const std::map<std::string, const OperatorRow*>& Table() {
  static const auto* const table = [] {
    auto* rows = new std::map<std::string, const OperatorRow*>;
    for (const auto family :
         {ArithmeticOperators(), DetectionOperators(), ImageOperators(), IndexingOperators(),
          NetworkOperators(), QuantizedOperators(), RearrangingOperators(), SequenceOperators(),
          ShapeOperators(), WindowOperators()}) {
      for (const OperatorRow& row : family) LIMBER_CHECK(rows->emplace(row.name, &row).second);
    }
    return rows;
  }();
  return *table;
}

// Operators compute 16-bit floats as float32. This is the type that their float32 results then
// stand for: that of the first float argument, unless another is asked for.
DType TypeOfFloatResults(const std::string& name, Op o) {
  for (const char* key : {"dtype", "out_dtype"}) {
    if (o.String(key, "") == NameOf(DType::kF32)) return DType::kF32;
  }
  const auto first = std::ranges::find_if(o.given_types, IsFloat);
  const bool is_half = name != "cast_like" && first != o.given_types.end() && IsHalf(*first);
  return is_half ? *first : DType::kF32;
}

Term Narrowed(Term term, DType type) {
  for (Term& part : term.parts) part = Narrowed(part, type);
  return term.is_tensor() && term.tensor.dtype() == DType::kF32 ? Cast(term.tensor, type) : term;
}

}  // namespace

Term ApplyOperator(Context& context, const std::string& name, const Terms& given,
                   const Attributes& attributes) {
  const auto found = Table().find(name);
  if (found == Table().end())
    return context.FailHere(
        absl::StrCat("expected a constructor or a supported operator, but found ", Quoted(name)));
  const OperatorRow& row = *found->second;
  Terms terms;
  for (const Term& term : given) {
    const Terms fields = term.kind == Type::Kind::kTuple ? term.parts : Terms{term};
    terms.insert(terms.end(), fields.begin(), fields.end());
  }
  if (Count(terms) < row.least_arguments || Count(terms) > row.most_arguments) {
    return context.FailHere(absl::StrCat("expected ", Plural(row.least_arguments, "argument"),
                                         " for ", name, ", but found ", terms.size()));
  }
  ops::Composer::Context where = context.c.context();
  Tensors arguments;
  std::vector<DType> given_types;
  for (const Term& term : terms) {
    if (!term.is_tensor())
      return context.FailHere(
          absl::StrCat("expected tensors for ", name, ", but found ", ToString(TypeOf(term))));
    // Old printers wrote int64 scalars without a suffix.
    const auto is_wider = [](const Term& other) {
      return other.is_tensor() && other.tensor.dtype() == DType::kI64;
    };
    arguments.push_back(term.is_flexible && std::ranges::any_of(terms, is_wider)
                            ? Cast(term.tensor, DType::kI64)
                            : Widen(term.tensor));
    given_types.push_back(term.tensor.dtype());
    where.operands.push_back(
        {absl::StrCat("argument ", where.operands.size()), term.tensor.value()});
  }
  context.c.Enter(std::move(where));
  const Operation operation(context.c, std::move(arguments), std::move(given_types), attributes);
  const Result result = row.build(operation);
  context.c.Fail(result.ok() ? operation.CheckAllAttributesRead() : result.status());
  if (std::optional<ops::Composer::Failure> failure = context.c.TakeFailure()) {
    context.c.Resume({absl::StatusCode::kFailedPrecondition, failure->message});
    return {};
  }
  if (result->is_tensor() && result->tensor.rank() > kMaxRank)
    return context.FailHere(absl::StrCat("the rank is over the limit of ", kMaxRank));
  return Narrowed(*result, TypeOfFloatResults(name, operation));
}

std::vector<std::string> OperatorNames() {
  std::vector<std::string> names;
  for (const auto& [name, row] : Table()) names.push_back(name);
  return names;
}

}  // namespace limber::relay
