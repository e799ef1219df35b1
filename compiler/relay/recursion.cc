#include "compiler/relay/recursion.h"

#include <algorithm>
#include <set>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/match.h"
#include "support/arithmetic.h"

namespace limber::relay {
namespace {

using Kind = Expr::Kind;

bool IsSelf(const Function& function, const Expr& expr) {
  return expr.kind == Kind::kGlobal ? expr.name == function.name
                                    : expr.kind == Kind::kVariable && expr.index == function.self;
}

bool IsVariable(const Expr& expr, Variable variable) {
  return expr.kind == Kind::kVariable && expr.index == variable;
}

// Visits each subexpression once. `visit` says whether to go into it.
void Walk(const Expr& root, absl::FunctionRef<bool(const Expr&)> visit) {
  absl::flat_hash_set<const Expr*> seen;
  for (std::vector<const Expr*> pending = {&root}; !pending.empty();) {
    const Expr* expr = pending.back();
    pending.pop_back();
    if (!seen.insert(expr).second || !visit(*expr)) continue;
    pending.insert(pending.end(), expr->children.begin(), expr->children.end());
    if (expr->function != nullptr) pending.push_back(expr->function->body);
  }
}

bool IsCheap(const Expr& root) {
  bool is_cheap = true;
  Walk(root, [&](const Expr& expr) {
    if (expr.kind == Kind::kCall)
      is_cheap &=
          expr.children[0]->kind == Kind::kName && !absl::StartsWith(expr.children[0]->name, "nn.");
    return expr.kind != Kind::kFunction;
  });
  return is_cheap;
}

Ending Classify(Recursion& recursion, const Expr& expr, int depth) {
  if (const auto known = recursion.endings.find(&expr); known != recursion.endings.end())
    return known->second;
  const bool branches =
      expr.kind == Kind::kIf || (expr.kind == Kind::kMatch && !expr.patterns.empty());
  Ending ending = recursion.IsSelfCall(expr) ? Ending::kRepeats : Ending::kReturns;
  if ((branches || expr.kind == Kind::kBlock) && depth < 200) {
    const auto first_tail = branches ? expr.children.begin() + 1 : expr.children.end() - 1;
    for (auto tail = first_tail; tail != expr.children.end(); ++tail) {
      const Ending this_way = Classify(recursion, **tail, depth + 1);
      ending = tail == first_tail || this_way == ending ? this_way : Ending::kEither;
    }
    if (ending == Ending::kEither)
      recursion.decides_cheaply &=
          std::all_of(expr.children.begin(), first_tail, [](const Expr* e) { return IsCheap(*e); });
  }
  return recursion.endings[&expr] = ending;
}

std::optional<int> MatchedParameter(const Program& program, const Function& function) {
  const Expr& body = *function.body;
  if (body.kind != Kind::kMatch) return std::nullopt;
  std::set<std::string> constructors;
  for (const Pattern& pattern : body.patterns) {
    const bool is_plain = std::ranges::all_of(
        pattern.parts, [](const Pattern& part) { return part.kind == Pattern::Kind::kAnything; });
    if (!is_plain || !program.constructors.contains(pattern.constructor) ||
        !constructors.insert(pattern.constructor).second)
      return std::nullopt;
  }
  if (constructors.empty() ||
      constructors.size() !=
          program.constructors.at(*constructors.begin())->adt->constructors.size())
    return std::nullopt;
  const auto found = std::ranges::find_if(function.parameters, [&](const Binder& p) {
    return IsVariable(*body.children[0], p.variable);
  });
  return found == function.parameters.end()
             ? std::nullopt
             : std::optional<int>(found - function.parameters.begin());
}

bool IsFold(const Program& program, const Recursion& recursion, int parameter) {
  const Expr& match = *recursion.function.body;
  if (match.patterns.size() != 2) return false;
  const int cell = match.patterns[0].parts.empty();
  const Pattern& pattern = match.patterns[cell];
  if (pattern.parts.size() != 2 || !IsSubtree(*program.constructors.at(pattern.constructor), 1) ||
      !match.patterns[1 - cell].parts.empty() ||
      recursion.EndingOf(*match.children[1 + cell]) != Ending::kRepeats ||
      recursion.EndingOf(*match.children[2 - cell]) != Ending::kReturns) {
    return false;
  }
  return std::ranges::all_of(recursion.endings, [&](const auto& entry) {
    return !recursion.IsSelfCall(*entry.first) ||
           IsVariable(*entry.first->children[1 + parameter], pattern.parts[1].binder.variable);
  });
}

bool IsStructural(const Program& program, const Recursion& recursion, int parameter) {
  const Function& function = recursion.function;
  bool holds = true;
  for (int arm = 0; arm < Count(function.body->patterns); ++arm) {
    const Pattern& pattern = function.body->patterns[arm];
    std::multiset<Variable> subtrees;
    for (int i = 0; i < Count(pattern.parts); ++i) {
      if (IsSubtree(*program.constructors.at(pattern.constructor), i))
        subtrees.insert(pattern.parts[i].binder.variable);
    }
    std::multiset<Variable> visited;
    Walk(*function.body->children[1 + arm], [&](const Expr& expr) {
      if (recursion.IsSelfCall(expr)) {
        for (int i = 0; i < Count(function.parameters); ++i)
          holds &=
              i == parameter || IsVariable(*expr.children[1 + i], function.parameters[i].variable);
        const Expr& argument = *expr.children[1 + parameter];
        if (argument.kind != Kind::kVariable || !visited.contains(argument.index))
          visited.insert(argument.kind == Kind::kVariable ? argument.index : -2);
        return false;
      }
      if (expr.kind != Kind::kIf && expr.kind != Kind::kMatch && expr.kind != Kind::kFunction &&
          !IsSelf(function, expr))
        return true;
      // What may not run must not recurse.
      Walk(expr, [&](const Expr& inner) { return holds &= !IsSelf(function, inner); });
      return false;
    });
    holds &= visited == subtrees;
  }
  return holds;
}

bool Forks(const Constructor& constructor) {
  int subtrees = 0;
  for (int i = 0; i < Count(constructor.fields); ++i) subtrees += IsSubtree(constructor, i);
  return subtrees > 1;
}

bool IsPassedOn(const Recursion& recursion, int parameter) {
  return std::ranges::all_of(recursion.endings, [&](const auto& entry) {
    return !recursion.IsSelfCall(*entry.first) ||
           IsVariable(*entry.first->children[1 + parameter],
                      recursion.function.parameters[parameter].variable);
  });
}

}  // namespace

Recursion::Recursion(const Program& program, const Function& function) : function(function) {
  loops = Classify(*this, *function.body, 0) != Ending::kReturns;
  matched_parameter = MatchedParameter(program, function);
  if (!matched_parameter) return;
  const int matched = *matched_parameter;
  matched_type = program.constructors.at(function.body->patterns[0].constructor)->adt;
  if (loops && IsFold(program, *this, matched)) {
    folded_parameter = matched;
    for (int i = 0; i < Count(function.parameters); ++i) {
      if (i != matched && !IsPassedOn(*this, i)) accumulators.push_back(i);
    }
  } else if (!loops && IsStructural(program, *this, matched)) {
    is_over_tree = std::ranges::any_of(matched_type->constructors, Forks);
    if (!is_over_tree) unwound_parameter = matched;
  }
}

bool Recursion::IsSelfCall(const Expr& expr) const {
  return expr.kind == Kind::kCall && IsSelf(function, *expr.children[0]) &&
         expr.children.size() == 1 + function.parameters.size();
}

Ending Recursion::EndingOf(const Expr& expr) const { return endings.at(&expr); }

bool Recursion::WalksFieldOf(const Recursion& other) const {
  if (!unwound_parameter || !other.matched_parameter || other.matched_type == matched_type)
    return false;
  return std::ranges::any_of(other.matched_type->constructors, [&](const Constructor& constructor) {
    return std::ranges::count(constructor.fields, matched_type->name, &TypeExpr::name) > 0;
  });
}

bool IsSubtree(const Constructor& constructor, int field) {
  const TypeExpr& type = constructor.fields[field];
  return type.name == constructor.adt->name &&
         std::ranges::equal(type.arguments, constructor.adt->parameters, {}, &TypeExpr::name);
}

}  // namespace limber::relay
