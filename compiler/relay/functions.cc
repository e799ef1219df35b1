// Calls: inlined, as loops, or to real functions.

#include <algorithm>

#include "compiler/ops/record.h"
#include "compiler/relay/evaluator.h"
#include "compiler/relay/level.h"
#include "ir/analysis.h"
#include "support/text.h"

namespace limber::relay {
namespace {

constexpr size_t kMaxInstances = 48;
// Closures inside closures beyond this are boxed, or a chain of continuations would never end.
constexpr int kMaxKnownClosureDepth = 3;

Type BoxDeepClosures(TypeTable& table, Type type, int depth = 0) {
  depth += type.kind == Type::Kind::kClosure;
  if (depth > kMaxKnownClosureDepth) return table.Boxed(type);
  for (Type& part : type.parts) part = BoxDeepClosures(table, part, depth);
  return type;
}

bool IsSame(const Term& a, const Term& b) {
  return a.kind == b.kind && a.function == b.function && a.record == b.record &&
         (!a.is_tensor() || a.tensor.value() == b.tensor.value()) &&
         std::ranges::equal(a.parts, b.parts, IsSame);
}

Term Truth(ops::Composer& c, bool value) {
  return Constant(c, Scalar::FromInt(DType::kBool, value));
}

}  // namespace

void Evaluator::BeginAttempt() {
  steps_ = 0;
  for (auto& [function, instances] : instances_) {
    for (auto& [skeleton, instance] : instances) instance.number = -1;
  }
}

const Recursion& Evaluator::RecursionOf(const Function& function) {
  return recursions_.try_emplace(&function, context_.program, function).first->second;
}

Terms Evaluator::AnnotatedArguments(const Function& function, Terms arguments,
                                    const Location& location) {
  for (size_t i = 0; i < arguments.size(); ++i)
    arguments[i] = context_.Annotated(arguments[i], function.parameters[i].type, location);
  return arguments;
}

Term Evaluator::Call(const Term& callee, const Terms& given, const Location& location) {
  context_.At(location, "a call");
  if (callee.kind == Type::Kind::kBoxed)
    return CallBoxed(callee, callee.record_type.closures, given, location);
  if (callee.function == nullptr)
    return context_.Fail(location,
                         "expected a function to call, but found " + ToString(TypeOf(callee)));
  const Function& function = *callee.function;
  if (given.size() != function.parameters.size()) {
    return context_.Fail(
        location, absl::StrCat("expected ", Plural(function.parameters.size(), "argument"), " for ",
                               Printable(function.name), ", but found ", given.size()));
  }
  const Terms arguments = AnnotatedArguments(function, given, location);
  if (c_.failed()) return {};
  for (KnownCall& known : known_calls_) {
    if (!IsSame(known.callee, callee) || !std::ranges::equal(known.arguments, arguments, IsSame))
      continue;
    known.is_always_made |= c_.scope() == known.scope;
    return known.result;
  }
  if (level_ != nullptr) {
    if (std::optional<Term> staged = level_->Intercept(callee, arguments))
      return *std::move(staged);
    if (RecursionOf(function).loops || recursive_.contains(&function)) level_->NoteCostlyWork();
  }
  // A loop may lie inside another of the same function, as in a fold of folds, without recursing.
  const int allowed_reentries = RecursionOf(function).loops ? 2 : 0;
  if (std::ranges::count(inlining_, &function) > allowed_reentries &&
      recursive_.insert(&function).second) {
    context_.types.NoteChange();
  }
  if (!recursive_.contains(&function)) return Inline(callee, arguments);
  // Where a walk over a list of children and a function of one node call each other, the latter
  // must be a real function too, since it is the one that can be computed by level.
  const auto entered = std::ranges::find(inlining_, &function);
  for (const Function* between : std::vector(entered, inlining_.end())) {
    if (RecursionOf(function).WalksFieldOf(RecursionOf(*between)) &&
        recursive_.insert(between).second)
      context_.types.NoteChange();
  }
  return CallInstance(callee, arguments, location);
}

Term Evaluator::CallBoxed(const Term& callee, std::set<int> choices, const Terms& arguments,
                          const Location& location) {
  const int number = choices.extract(choices.begin()).value();
  const auto call = [&] {
    const Type type = context_.types.closure(number);
    return Call(Term::Closure(type.function, context_.UnboxParts(callee.record, type)), arguments,
                location);
  };
  if (choices.empty()) return call();
  return context_.Branch(Equal(TagOf(c_, callee.record), number), call,
                         [&] { return CallBoxed(callee, choices, arguments, location); });
}

Term Evaluator::CallInstance(const Term& callee, const Terms& arguments, const Location& location) {
  Term all = Term::Tuple(arguments);
  all.parts.insert(all.parts.begin(), callee);
  const Type type = BoxDeepClosures(context_.types, TypeOf(all, true));
  std::map<std::string, Instance>& instances = instances_[callee.function];
  Instance& instance = instances.try_emplace(Skeleton(type), Instance{type}).first->second;
  if (instances.size() > kMaxInstances || !context_.types.Widen(instance.arguments, type)) {
    return context_.Fail(
        location, Printable(callee.function->name) +
                      " calls itself at ever new types; polymorphic recursion is not supported");
  }
  if (instance.number < 0) {
    instance.number = AddFunction(c_, callee.function->name);
    unbuilt_.push_back(&instance);
  }
  ir::Bundle passed;
  context_.Pass(all, instance.arguments, passed);
  const ir::Bundle results = context_.NewBundle(instance.result);
  std::vector<ir::Type> types;
  for (const ir::Value* value : results.values) types.push_back(value->type);
  return context_.Receive(instance.result,
                          ops::Call(c_, instance.number, passed, types, results.dims));
}

void Evaluator::BuildFunctions() {
  while (!unbuilt_.empty()) {
    Instance* instance = unbuilt_.back();
    unbuilt_.pop_back();
    if (!c_.failed()) BuildFunction(*instance);
  }
}

void Evaluator::BuildFunction(Instance& instance) {
  ir::Block* body = c_.module().functions[instance.number].body;
  c_.set_scope(c_.NewScope(c_.NewScope(nullptr), body));
  body->params = context_.NewBundle(instance.arguments);
  Terms arguments = context_.Receive(instance.arguments, body->params).parts;
  const Term callee = arguments[0];
  arguments.erase(arguments.begin());

  std::optional<Term> result =
      instance.multiplies ? RecurseByLevel(callee, arguments, instance) : std::nullopt;
  if (!result) result = Inline(callee, arguments);
  if (c_.failed()) return;
  const Type type = BoxDeepClosures(context_.types, TypeOf(*result));
  if (!context_.types.Widen(instance.result, type)) {
    context_.Fail(callee.function->location,
                  absl::StrCat("expected one type of result, but found ", ToString(instance.result),
                               " and ", ToString(type)));
  } else if (!result->is_never()) {
    context_.Pass(*result, instance.result, body->yields);
  }
  ir::ForEachOp(*body, [&](const ir::Op& op) {
    const bool multiplies = op.kind == ir::OpKind::kMatMul || op.kind == ir::OpKind::kConvolution;
    if (multiplies && !std::exchange(instance.multiplies, true)) context_.types.NoteChange();
  });
}

Term Evaluator::EvaluateBody(const Term& callee, const Terms& arguments, const Tail* tail) {
  const Function& function = *callee.function;
  Frame frame = {{function.self, callee}};
  for (size_t i = 0; i < function.captures.size(); ++i)
    frame[function.captures[i]] = callee.parts[i];
  for (size_t i = 0; i < arguments.size(); ++i)
    frame[function.parameters[i].variable] = arguments[i];
  inlining_.push_back(&function);
  Term result = Evaluate(*function.body, frame, tail);
  inlining_.pop_back();
  return result;
}

Term Evaluator::Inline(const Term& callee, const Terms& arguments) {
  const Function& function = *callee.function;
  const Recursion& recursion = RecursionOf(function);
  const Term result =
      recursion.loops ? BuildLoop(callee, arguments, recursion) : EvaluateBody(callee, arguments);
  return context_.Annotated(result, function.result, function.result.location);
}

bool Evaluator::IsSkipped(const Expr& expr, const Tail* tail) {
  if (tail == nullptr) return false;
  const Ending ending = tail->recursion.EndingOf(expr);
  return (tail->mode == Mode::kStep && ending == Ending::kReturns) ||
         (tail->mode == Mode::kExit && ending == Ending::kRepeats);
}

// What a path through a loop's body comes to, if that is settled at `expr`.
std::optional<Term> Evaluator::EndOfPath(const Expr& expr, Frame& frame, const Tail& tail) {
  const Ending ending = tail.recursion.EndingOf(expr);
  if (IsSkipped(expr, &tail)) return Term();
  if (tail.mode == Mode::kProbe && ending != Ending::kEither)
    return Truth(c_, ending == Ending::kRepeats);
  if (tail.mode == Mode::kEither && ending == Ending::kReturns)
    return Term::Tuple({Truth(c_, false), tail.arguments});
  if (!tail.recursion.IsSelfCall(expr)) return std::nullopt;
  const std::optional<Terms> arguments =
      EvaluateAll(absl::MakeConstSpan(expr.children).subspan(1), frame);
  if (!arguments) return Term();
  const Term next =
      Term::Tuple(AnnotatedArguments(tail.recursion.function, *arguments, expr.location));
  return tail.mode == Mode::kStep ? next : Term::Tuple({Truth(c_, true), next});
}

// The loop carries the arguments, and the result is worked out from their last values. Where it is
// cheap, the test for repeating is made ahead of each iteration, which gives the plain form that
// the loop passes work on.
Term Evaluator::BuildLoop(const Term& callee, const Terms& arguments, const Recursion& recursion) {
  const auto evaluate = [&](Mode mode, const Term& state) {
    const Tail tail = {recursion, mode, state};
    return state.is_never() ? state : EvaluateBody(callee, state.parts, &tail);
  };
  const auto read = [&](const Term& flag) { return flag.is_never() ? 0 : ReadDim(flag.tensor); };
  const Location location = context_.location();
  const Term first = Term::Tuple(arguments);
  std::optional<Term> last = FoldOverRows(callee, arguments, recursion);
  if (!last) {
    const Dim entered = recursion.decides_cheaply ? read(evaluate(Mode::kProbe, first)) : 1;
    context_.At(location);
    last =
        entered == 0
            ? first
            : context_.Loop(
                  INT64_MAX, entered, first, [&](const Dim&, const Term& state) -> Context::Step {
                    const Term next =
                        evaluate(recursion.decides_cheaply ? Mode::kStep : Mode::kEither, state);
                    if (recursion.decides_cheaply || next.is_never())
                      return {next, read(evaluate(Mode::kProbe, next))};
                    return {next.parts[1], read(next.parts[0])};
                  });
  }
  return evaluate(Mode::kExit, *last);
}

}  // namespace limber::relay
