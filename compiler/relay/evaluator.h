// Lowers Relay by evaluating it on terms, which builds the graph as a side effect.
//
// Calls are inlined, which specialises generic and higher-order functions for free. Tail recursion
// becomes a loop. A function that is entered again while it is being inlined is marked recursive,
// and becomes a real function for each skeleton of its arguments. What is learnt on the way, of
// recursion and of the types of parameters, results and closures, only ever widens; lowering starts
// over until nothing more is learnt.

#ifndef LIMBER_COMPILER_RELAY_EVALUATOR_H_
#define LIMBER_COMPILER_RELAY_EVALUATOR_H_

#include <map>
#include <set>

#include "absl/container/flat_hash_map.h"
#include "compiler/relay/context.h"
#include "compiler/relay/recursion.h"

namespace limber::relay {

class Evaluator {
 public:
  explicit Evaluator(Context& context) : context_(context), c_(context.c) {}

  // Forgets the functions built by the last attempt, but not what it learnt.
  void BeginAttempt();
  Term Call(const Term& callee, const Terms& given, const Location& location);
  // Builds the real functions that have been called so far, and those that they call.
  void BuildFunctions();

 private:
  // A loop's body is evaluated in up to three ways, each of which skips the paths it has no use
  // for.
  enum class Mode : uint8_t {
    kProbe,   // To whether it repeats.
    kStep,    // To the next arguments, knowing that it repeats.
    kEither,  // To both of those, as a pair.
    kExit,    // To its result, knowing that it does not repeat.
  };
  struct Tail {
    const Recursion& recursion;
    Mode mode;
    Term arguments;
  };
  using Frame = absl::flat_hash_map<Variable, Term>;

  struct Instance {
    Type arguments;  // The closure, then its arguments.
    Type result = {};
    bool multiplies = false;
    int number = -1;  // In this attempt's module.
  };

  // A call whose result is at hand.
  struct KnownCall {
    Term callee;
    Terms arguments;
    Term result;
    const ir::Builder::Scope* scope;
    bool is_always_made =
        false;  // It has been met in that scope, and not under a branch or a loop.
  };
  class Level;

  // evaluator.cc
  // `tail` is set only in the tail positions of a loop's body.
  Term Evaluate(const Expr& expr, Frame& frame, const Tail* tail = nullptr);
  Term Dispatch(const Expr& expr, Frame& frame, const Tail* tail);
  std::optional<Terms> EvaluateAll(absl::Span<const Expr* const> exprs, Frame& frame);
  Term EvaluateLeaf(const Expr& expr, Frame& frame);
  Term EvaluateCall(const Expr& call, Frame& frame);
  Term EvaluateIf(const Expr& expr, Frame& frame, const Tail* tail);
  Term MatchArms(const Expr& match, const Term& subject, size_t first_arm, Frame& frame,
                 const Tail* tail);
  Dim Test(const Pattern& pattern, const Term& subject);
  bool Bind(const Pattern& pattern, const Term& subject, Frame& frame);
  Term PartOf(const Pattern& pattern, const Term& subject, int index);
  Term Limited(Term term, const Location& location);

  // functions.cc
  const Recursion& RecursionOf(const Function& function);
  Term CallBoxed(const Term& callee, std::set<int> choices, const Terms& arguments,
                 const Location& location);
  Term CallInstance(const Term& callee, const Terms& arguments, const Location& location);
  Terms AnnotatedArguments(const Function& function, Terms arguments, const Location& location);
  Term EvaluateBody(const Term& callee, const Terms& arguments, const Tail* tail = nullptr);
  Term Inline(const Term& callee, const Terms& arguments);
  std::optional<Term> EndOfPath(const Expr& expr, Frame& frame, const Tail& tail);
  static bool IsSkipped(const Expr& expr, const Tail* tail);
  Term BuildLoop(const Term& callee, const Terms& arguments, const Recursion& recursion);
  void BuildFunction(Instance& instance);

  // batching.cc
  std::optional<Term> FoldOverRows(const Term& callee, const Terms& arguments,
                                   const Recursion& recursion);
  std::optional<Term> RecurseByLevel(const Term& callee, const Terms& arguments,
                                     Instance& instance);

  Context& context_;
  ops::Composer& c_;
  int depth_ = 0;
  int64_t steps_ = 0;
  std::vector<const Function*> inlining_;
  std::vector<Instance*> unbuilt_;
  // While batching: what stands in for a record's fields, and for recursive calls.
  std::map<std::pair<const ir::Value*, int>, Term> known_fields_;
  std::vector<KnownCall> known_calls_;
  Level* level_ = nullptr;  // While it evaluates a body that it cuts into stages.

  // Kept between attempts.
  std::map<const Function*, Recursion> recursions_;
  std::set<const Function*> recursive_;
  std::map<const Function*, std::map<std::string, Instance>> instances_;
};

}  // namespace limber::relay

#endif  // LIMBER_COMPILER_RELAY_EVALUATOR_H_
