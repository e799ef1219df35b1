// What vmcompile needs beyond the public Compile.

#ifndef LIMBER_BINDINGS_CPP_COMPILER_COMPILE_FILE_H_
#define LIMBER_BINDINGS_CPP_COMPILER_COMPILE_FILE_H_

#include <functional>
#include <set>

#include "ir/graph.h"
#include "limber/compiler.h"

namespace limber {

struct CompileHooks {
  // Gives more constants, once the model's inputs are known.
  std::function<absl::StatusOr<std::map<std::string, Tensor>>(const std::vector<NamedSpec>&)>
      read_constants = {};
  std::set<std::string> disabled_passes = {};
  std::function<void(const std::string& stage)> on_stage = {};
  // Sees the IR as it arrives and after each pass, and has it verified each time.
  std::function<void(const std::string& pass, const ir::Module&)> after_pass = {};
};

// Warnings that were found before a failure are kept.
absl::Status CompileFile(const std::string& model, const std::string& output,
                         const CompileOptions& options, const CompileHooks& hooks,
                         std::vector<std::string>& warnings);

}  // namespace limber

#endif  // LIMBER_BINDINGS_CPP_COMPILER_COMPILE_FILE_H_
