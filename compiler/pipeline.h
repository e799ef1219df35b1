#ifndef LIMBER_COMPILER_PIPELINE_H_
#define LIMBER_COMPILER_PIPELINE_H_

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/passes/passes.h"
#include "ir/graph.h"
#include "vm/program.h"

namespace limber {

struct PipelineOptions {
  vm::Target target = vm::Target::kCpu;
  // Without it no pass runs and nothing is fused, which tests compare against.
  bool optimize = true;
  // How matmul weights are stored: as those of a WeightFormat.
  DType weights = DType::kF32;
  // Hears what narrow weights cost.
  std::function<void(std::string)> warn = {};
  // Names from PassNames.
  std::set<std::string> disabled_passes = {};
  // Verifies the IR after every pass, and not only before fusion.
  bool verify_each = false;
  std::function<void(const std::string& pass)> before_pass = {};
  // Sees the IR as it arrives and after each pass.
  std::function<void(const std::string& pass, const ir::Module&)> after_pass = {};
};

// From the graph to a verified program.
absl::StatusOr<vm::Program> CompileModule(ir::Module module, const PipelineOptions& options);

// In the order in which they first run. Each pass is named as its file is, and fusion as "fuse".
std::vector<std::string> PassNames();

// Runs one of them by itself.
void RunPass(const std::string& name, ir::Module& module, const passes::Options& options);

}  // namespace limber

#endif  // LIMBER_COMPILER_PIPELINE_H_
