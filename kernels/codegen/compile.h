// From emitted LLVM IR to what a back end loads.

#ifndef LIMBER_KERNELS_CODEGEN_COMPILE_H_
#define LIMBER_KERNELS_CODEGEN_COMPILE_H_

#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "llvm/IR/Module.h"
#include "llvm/Support/CodeGen.h"

namespace limber::kernels::codegen {

// LLVM's names for a machine. Its back end must have been registered.
struct Machine {
  std::string triple;
  std::string cpu;
  std::string features;
};

// Has `emit` fill a module, cleans it up, and gives it as an object file or as assembly.
absl::StatusOr<std::string> Compile(const Machine& machine, llvm::CodeGenFileType form,
                                    absl::FunctionRef<void(llvm::Module&)> emit,
                                    llvm::CodeGenOptLevel effort = llvm::CodeGenOptLevel::Default);

}  // namespace limber::kernels::codegen

#endif  // LIMBER_KERNELS_CODEGEN_COMPILE_H_
