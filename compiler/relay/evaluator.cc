// Expressions and patterns.

#include "compiler/relay/evaluator.h"

#include <algorithm>

#include "compiler/ops/record.h"
#include "compiler/relay/level.h"
#include "compiler/relay/metadata.h"
#include "compiler/relay/operators.h"
#include "compiler/relay/patterns.h"
#include "compiler/relay/survey.h"
#include "compiler/relay/tensor_arrays.h"
#include "support/text.h"

namespace limber::relay {
namespace {

using Kind = Expr::Kind;

constexpr int kMaxDepth = 600;
constexpr int64_t kMaxSteps = 3'000'000;
constexpr int kMaxPartsOfValue = 4096;

int DepthOf(const Type& type) {
  int depth = 0;
  for (const Type& part : type.parts) depth = std::max(depth, DepthOf(part));
  return depth + 1;
}

}  // namespace

Term Evaluator::Evaluate(const Expr& expr, Frame& frame, const Tail* tail) {
  if (depth_ >= kMaxDepth || ++steps_ > kMaxSteps) {
    return context_.Fail(
        expr.location, "the program is too large or too deeply nested once its calls are inlined");
  }
  if (c_.failed()) return {};
  ++depth_;
  std::optional<Term> result = tail ? EndOfPath(expr, frame, *tail) : std::nullopt;
  if (!result)
    result = Dispatch(expr, frame,
                      tail && tail->recursion.EndingOf(expr) != Ending::kReturns ? tail : nullptr);
  --depth_;
  return c_.failed() ? Term() : *std::move(result);
}

Term Evaluator::Limited(Term term, const Location& location) {
  const Type type = TypeOf(term);
  if (CountNodes(type) <= kMaxPartsOfValue && DepthOf(type) <= kMaxNesting) return term;
  return context_.Fail(location,
                       "the type of this value is too large; if it grows with each call, "
                       "polymorphic recursion is not supported");
}

std::optional<Terms> Evaluator::EvaluateAll(absl::Span<const Expr* const> exprs, Frame& frame) {
  Terms terms;
  for (const Expr* expr : exprs) {
    if (terms.emplace_back(Evaluate(*expr, frame)).is_never()) return std::nullopt;
  }
  return terms;
}

Term Evaluator::Dispatch(const Expr& expr, Frame& frame, const Tail* tail) {
  switch (expr.kind) {
    case Kind::kCall: return EvaluateCall(expr, frame);
    case Kind::kIf: return EvaluateIf(expr, frame, tail);
    case Kind::kMatch: {
      const Term subject = AsList(context_, Evaluate(*expr.children[0], frame));
      return subject.is_never() ? subject : MatchArms(expr, subject, 0, frame, tail);
    }
    case Kind::kBlock:
      for (size_t i = 0; i < expr.binders.size(); ++i) {
        const Expr& value = *expr.children[i];
        Term term =
            context_.Annotated(Evaluate(value, frame), expr.binders[i].type, value.location);
        if (term.is_never()) return term;
        frame[expr.binders[i].variable] = std::move(term);
      }
      return Evaluate(*expr.children.back(), frame, tail);
    case Kind::kTuple: {
      std::optional<Terms> fields = EvaluateAll(expr.children, frame);
      return fields ? Limited(Term::Tuple(*std::move(fields)), expr.location) : Term();
    }
    case Kind::kProjection: {
      Term tuple = Evaluate(*expr.children[0], frame);
      if (tuple.kind == Type::Kind::kTuple && expr.index < Count(tuple.parts))
        return tuple.parts[expr.index];
      if (tuple.is_never()) return tuple;
      return context_.Fail(expr.location, absl::StrCat("expected a tuple with a field ", expr.index,
                                                       ", but found ", ToString(TypeOf(tuple))));
    }
    default: return EvaluateLeaf(expr, frame);
  }
}

Term Evaluator::EvaluateLeaf(const Expr& expr, Frame& frame) {
  const Program& program = context_.program;
  const auto lookup = [&](Variable variable) {
    const auto found = frame.find(variable);
    return found != frame.end()
               ? found->second
               : context_.Fail(expr.location,
                               "this uses a variable outside the block that defines it");
  };
  switch (expr.kind) {
    case Kind::kLiteral: {
      Term literal = Constant(c_, expr.literal);
      literal.is_flexible = expr.is_flexible;
      return literal;
    }
    case Kind::kConstant:
      if (program.metadata && expr.name == "relay.Constant" &&
          expr.index < Count(program.metadata->constants)) {
        return MakeConstant(c_, program.metadata->constants[expr.index]);
      }
      return context_.Fail(expr.location, MissingMetadata(program, expr.name, expr.index));
    case Kind::kVariable: return lookup(expr.index);
    case Kind::kFunction: {
      Terms captures;
      for (const Variable variable : expr.function->captures) captures.push_back(lookup(variable));
      return Limited(Term::Closure(expr.function, std::move(captures)), expr.location);
    }
    case Kind::kGlobal:
      if (const auto found = program.globals.find(expr.name); found != program.globals.end())
        return Term::Closure(found->second, {});
      return context_.Fail(expr.location, Quoted(expr.name) + " is not defined");
    default:
      if (const auto found = program.constructors.find(expr.name);
          found != program.constructors.end() && found->second->fields.empty()) {
        return context_.Construct(*found->second, {}, expr.location);
      }
      if (WrapperConstructor(expr.name)) return Term::Closure(program.globals.at("@id"), {});
      return context_.Fail(expr.location,
                           absl::StrCat("expected a value, but found ", Quoted(expr.name),
                                        "; to pass an operator or a constructor, wrap it in a fn"));
  }
}

Term Evaluator::EvaluateCall(const Expr& call, Frame& frame) {
  const Expr& callee = *call.children[0];
  const ArrayFunction array_function =
      callee.kind == Kind::kGlobal ? FindArrayFunction(callee.name) : nullptr;
  const bool is_builtin = callee.kind == Kind::kName || array_function != nullptr;
  const Term function = is_builtin ? Term::Tuple({}) : Evaluate(callee, frame);
  const std::optional<Terms> arguments =
      function.is_never() ? std::nullopt
                          : EvaluateAll(absl::MakeConstSpan(call.children).subspan(1), frame);
  if (!arguments) return {};
  if (!call.attributes.empty() && !NamesOperator(context_.program, callee)) {
    return context_.Fail(call.location,
                         absl::StrCat("only operators take attributes, but this call has ",
                                      Quoted(call.attributes.begin()->first)));
  }
  if (!is_builtin) return Call(function, *arguments, call.location);
  if (const std::optional<Wrapper> wrapper = WrapperConstructor(callee.name);
      wrapper && arguments->size() == 1)
    return arguments->front();
  if (const auto found = context_.program.constructors.find(callee.name);
      found != context_.program.constructors.end()) {
    return Limited(context_.Construct(*found->second, *arguments, call.location), call.location);
  }
  context_.At(call.location, Printable(callee.name));
  if (array_function) return array_function(context_, *arguments);
  const Term result = ApplyOperator(context_, callee.name, *arguments, call.attributes);
  return level_ ? level_->Intercept(callee.name, result) : result;
}

Term Evaluator::EvaluateIf(const Expr& expr, Frame& frame, const Tail* tail) {
  for (const int side : {1, 2}) {
    if (IsSkipped(*expr.children[side], tail))
      return Evaluate(*expr.children[3 - side], frame, tail);
  }
  Term condition = Evaluate(*expr.children[0], frame);
  if (condition.is_never()) return condition;
  if (!condition.is_tensor() || condition.tensor.dtype() != DType::kBool ||
      condition.tensor.size() != 1) {
    return context_.Fail(
        expr.children[0]->location,
        "expected a bool as the condition, but found " + ToString(TypeOf(condition)));
  }
  context_.At(expr.location, "if");
  return context_.Branch(
      ReadDim(condition.tensor), [&] { return Evaluate(*expr.children[1], frame, tail); },
      [&] { return Evaluate(*expr.children[2], frame, tail); });
}

Term Evaluator::MatchArms(const Expr& match, const Term& subject, size_t first_arm, Frame& frame,
                          const Tail* tail) {
  const auto next_from = [&](size_t arm) {
    while (arm < match.patterns.size() && IsSkipped(*match.children[1 + arm], tail)) ++arm;
    return arm;
  };
  const size_t arm = next_from(first_arm);
  context_.At(match.location,
              match.location.source->is_prelude ? inlining_.back()->name : "match?");
  if (arm == match.patterns.size()) {
    c_.Check(0, Message::Of(c_.context().subject, " has no arm for this ",
                            ToString(TypeOf(subject)), c_.context().footer));
    return {};
  }
  if (depth_ >= kMaxDepth) return context_.Fail(match.location, "this match has too many arms");
  const Pattern& pattern = match.patterns[arm];
  const Dim matches = Test(pattern, subject);
  const bool must_match = !match.is_flexible && !WrapperConstructor(pattern.constructor) &&
                          next_from(arm + 1) == match.patterns.size();
  context_.At(match.location, "match");
  ++depth_;
  Term result = context_.Branch(
      must_match ? 1 : matches,
      [&] {
        return Bind(pattern, subject, frame) ? Evaluate(*match.children[1 + arm], frame, tail)
                                             : Term();
      },
      [&] { return MatchArms(match, subject, arm + 1, frame, tail); });
  --depth_;
  return result;
}

Term Evaluator::PartOf(const Pattern& pattern, const Term& subject, int index) {
  if (pattern.kind == Pattern::Kind::kTuple) return subject.parts[index];
  if (WrapperConstructor(pattern.constructor)) return subject;
  if (const auto known = known_fields_.find({subject.record, index}); known != known_fields_.end())
    return known->second;
  const Type type = context_.FieldType(*context_.program.constructors.at(pattern.constructor),
                                       index, subject.record_type);
  return context_.Unbox(FieldOf(c_, subject.record, index), type);
}

Dim Evaluator::Test(const Pattern& pattern, const Term& subject) {
  if (pattern.kind == Pattern::Kind::kAnything || subject.is_never()) return 1;
  if (const std::optional<Wrapper> wrapper = WrapperConstructor(pattern.constructor)) {
    return subject.is_tensor() && !wrapper->is_nil &&
           wrapper->rank.value_or(subject.tensor.rank()) == subject.tensor.rank();
  }
  const Constructor* constructor = pattern.kind == Pattern::Kind::kTuple
                                       ? nullptr
                                       : context_.program.constructors.at(pattern.constructor);
  if (constructor
          ? subject.record_type.adt != constructor->adt
          : subject.kind != Type::Kind::kTuple || subject.parts.size() != pattern.parts.size()) {
    context_.Fail(pattern.location,
                  absl::StrCat("expected a pattern for ", ToString(TypeOf(subject))));
    return 0;
  }
  // A field may be looked at only once the constructor is known.
  Dim matches = constructor ? Equal(TagOf(c_, subject.record), constructor->tag) : 1;
  const auto truth = [&](const Dim& condition) -> Term {
    return ops::Tensor(c_, c_.FromDims({DType::kBool}, {condition}));
  };
  for (int i = 0; i < Count(pattern.parts); ++i) {
    if (pattern.parts[i].kind == Pattern::Kind::kAnything) continue;
    const Term so_far = context_.Branch(
        matches, [&] { return truth(Test(pattern.parts[i], PartOf(pattern, subject, i))); },
        [&] { return truth(0); });
    matches = c_.failed() ? 0 : ReadDim(so_far.tensor);
  }
  return matches;
}

// False if a part can have no value, so that the arm is never taken.
bool Evaluator::Bind(const Pattern& pattern, const Term& subject, Frame& frame) {
  if (subject.is_never() || std::ranges::any_of(subject.parts, &Term::is_never)) return false;
  if (pattern.binder.variable >= 0)
    frame[pattern.binder.variable] =
        context_.Annotated(subject, pattern.binder.type, pattern.location);
  for (int i = 0; i < Count(pattern.parts); ++i) {
    if (!Bind(pattern.parts[i], PartOf(pattern, subject, i), frame)) return false;
  }
  return true;
}

}  // namespace limber::relay
