#include "compiler/relay/survey.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_join.h"
#include "compiler/relay/operators.h"
#include "compiler/relay/patterns.h"
#include "compiler/relay/tensor_arrays.h"
#include "support/text.h"

namespace limber::relay {
namespace {

// The callees that name operators, in the order of the text.
std::vector<const Expr*> ReachableOperators(const Program& program, const Function& main) {
  std::vector<const Expr*> operators;
  std::vector<const Expr*> pending = {main.body};
  absl::flat_hash_set<const Expr*> seen;
  while (!pending.empty()) {
    const Expr& expr = *pending.back();
    pending.pop_back();
    if (!seen.insert(&expr).second) continue;
    pending.insert(pending.end(), expr.children.begin(), expr.children.end());
    if (expr.kind == Expr::Kind::kFunction) pending.push_back(expr.function->body);
    if (expr.kind == Expr::Kind::kGlobal && program.globals.contains(expr.name) &&
        FindArrayFunction(expr.name) == nullptr)
      pending.push_back(program.globals.at(expr.name)->body);
    if (expr.kind == Expr::Kind::kCall && NamesOperator(program, *expr.children[0]))
      operators.push_back(expr.children[0]);
  }
  std::ranges::sort(operators, {}, [](const Expr* callee) { return callee->location.offset; });
  return operators;
}

}  // namespace

bool NamesOperator(const Program& program, const Expr& callee) {
  return callee.kind == Expr::Kind::kName && !program.constructors.contains(callee.name) &&
         !WrapperConstructor(callee.name);
}

absl::Status CheckOperatorsExist(const Program& program, const Function& main) {
  const std::vector<std::string> supported = OperatorNames();
  absl::flat_hash_set<std::string> named(supported.begin(), supported.end());
  std::vector<std::string> unknown;
  Location first;
  for (const Expr* callee : ReachableOperators(program, main)) {
    if (!named.insert(callee->name).second) continue;
    if (unknown.empty()) first = callee->location;
    unknown.push_back(Quoted(callee->name));
  }
  if (unknown.empty()) return absl::OkStatus();
  return first.Error("expected a constructor or a supported operator, but found " +
                     absl::StrJoin(unknown, ", "));
}

}  // namespace limber::relay
