#ifndef LIMBER_BINDINGS_CLI_FOLDER_H_
#define LIMBER_BINDINGS_CLI_FOLDER_H_

#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "limber/together.h"
#include "vm/scheduler.h"

namespace limber::cli {

// Reads one input file, runs it, and saves the results at `output`. It may add notes. With a
// scheduler, it is one of that one's tasks.
using FileRunner =
    absl::FunctionRef<absl::Status(const std::string& input, const std::string& output,
                                   vm::Scheduler* scheduler, std::vector<std::string>& notes)>;

// Runs each input file of one folder into another, with a line for each that fails, until one is
// cancelled. Files run one at a time unless `options` has more together.
absl::Status RunFolder(const std::string& inputs, const std::string& outputs,
                       const TogetherOptions& options, FileRunner run);

}  // namespace limber::cli

#endif  // LIMBER_BINDINGS_CLI_FOLDER_H_
