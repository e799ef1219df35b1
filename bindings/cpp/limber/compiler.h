// Limber's compiler, as a library apart from the runtime. It does what vmcompile does.

#ifndef LIMBER_BINDINGS_CPP_LIMBER_COMPILER_H_
#define LIMBER_BINDINGS_CPP_LIMBER_COMPILER_H_

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "limber/value.h"

namespace limber {

struct CompileOptions {
  Device target = Device::kCpu;
  // Input sizes to fix, by their names in the model.
  std::map<std::string, int64_t> dims = {};
  // Inputs to turn into constants, in the host's memory.
  std::map<std::string, Tensor> constants = {};
  // For each input that a session is to carry, the output that gives its next value. Both may be
  // patterns, in which each `*` stands for any text: {"past.*", "present.*"}.
  std::map<std::string, std::string> states = {};
  // How matmul weights are stored: kFloat32, kFloat16, kBFloat16 or kInt8.
  ElementType weights = ElementType::kFloat32;
  // Lets cuBLAS multiply in TF32.
  bool allow_tf32 = false;
  // Weights that the model lists as inputs, and that a run is to be able to replace.
  std::set<std::string> keep_inputs = {};
  // 4 or 8, to store matmul weights in blocks of such codes instead. A warning gives their error.
  int block_bits = 0;
  // The names or patterns of the states that keep what the first run gives them.
  std::set<std::string> set_once = {};
};

// Compiles an ONNX file or Relay text to an executable at `output`. Gives the warnings.
absl::StatusOr<std::vector<std::string>> Compile(const std::string& model,
                                                 const std::string& output,
                                                 const CompileOptions& options = {});

}  // namespace limber

#endif  // LIMBER_BINDINGS_CPP_LIMBER_COMPILER_H_
