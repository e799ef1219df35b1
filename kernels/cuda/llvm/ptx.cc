#include "kernels/cuda/llvm/ptx.h"

#include <mutex>

#include "absl/strings/escaping.h"
#include "kernels/codegen/compile.h"
#include "kernels/cuda/llvm/entries.h"
#include "llvm/Support/TargetSelect.h"
#include "support/status.h"

namespace limber::kernels::cuda {

void EmitModule(const Kernel* kernel, llvm::Module& module) {
  if (kernel == nullptr) return EmitCheckInside(module);
  if (kernel->routine == Routine::kTopK) return EmitTopK(*kernel, module);
  if (kernel->routine == Routine::kCumulative) return EmitCumulative(*kernel, module);
  EmitThreadNest(*kernel, Entry::kWhole, module);
  if (!kernel->products.empty()) EmitThreadNest(*kernel, Entry::kEpilogue, module);
}

absl::StatusOr<std::string> CompilePtx(const Kernel* kernel) {
  static std::once_flag registered;
  std::call_once(registered, [] {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
  });
  ASSIGN_OR_RETURN(const std::string ptx,
                   codegen::Compile({"nvptx64-nvidia-cuda", "sm_75", "+ptx70"},
                                    llvm::CodeGenFileType::AssemblyFile,
                                    [&](llvm::Module& module) { EmitModule(kernel, module); }));
  return absl::StrCat(kPtxHeading, kernel ? absl::BytesToHexString(Encode(*kernel)) : "", "\n",
                      ptx);
}

}  // namespace limber::kernels::cuda
