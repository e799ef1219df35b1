// What can be said of a program's operators without lowering it.

#ifndef LIMBER_COMPILER_RELAY_SURVEY_H_
#define LIMBER_COMPILER_RELAY_SURVEY_H_

#include "compiler/relay/ast.h"

namespace limber::relay {

// Whether a callee is a bare name that is no constructor. The operator need not be supported.
bool NamesOperator(const Program& program, const Expr& callee);

// An error that names all the unsupported operators that `main` can reach, at the first of them.
absl::Status CheckOperatorsExist(const Program& program, const Function& main);

}  // namespace limber::relay

#endif  // LIMBER_COMPILER_RELAY_SURVEY_H_
