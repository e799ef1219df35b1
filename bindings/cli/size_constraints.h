#ifndef LIMBER_BINDINGS_CLI_SIZE_CONSTRAINTS_H_
#define LIMBER_BINDINGS_CLI_SIZE_CONSTRAINTS_H_

#include <string>
#include <vector>

#include "vm/program.h"

namespace limber::cli {

// What the sizes of the inputs obey in every run that succeeds: "length >= 7", "length % 4 == 0",
// "batch of x == batch of y". Each is proved from the code. There may be more.
std::vector<std::string> SizeConstraints(const vm::Program& program);

}  // namespace limber::cli

#endif  // LIMBER_BINDINGS_CLI_SIZE_CONSTRAINTS_H_
