#include "kernels/cuda/llvm/ptx.h"

#include <mutex>

#include "absl/strings/escaping.h"
#include "kernels/codegen/compile.h"
#include "kernels/cuda/llvm/entries.h"
#include "kernels/cuda/llvm/math_library.h"
#include "llvm/Support/TargetSelect.h"
#include "support/arithmetic.h"
#include "support/status.h"

namespace limber::kernels::cuda {
namespace {

absl::StatusOr<std::string> Compile(const char* heading, const std::string& encoded,
                                    absl::FunctionRef<void(llvm::Module&)> emit) {
  static std::once_flag registered;
  std::call_once(registered, [] {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
  });
  ASSIGN_OR_RETURN(const std::string ptx,
                   codegen::Compile({"nvptx64-nvidia-cuda", "sm_75", "+ptx70"},
                                    llvm::CodeGenFileType::AssemblyFile, emit));
  return absl::StrCat(heading, absl::BytesToHexString(encoded), "\n", ptx);
}

}  // namespace

void EmitWork(const Kernel& kernel, Team& team) {
  if (kernel.routine == Routine::kTopK) return EmitTopK(kernel, team);
  if (kernel.routine == Routine::kCumulative) return EmitCumulative(kernel, team);
  EmitThreadNest(kernel, Entry::kWhole, team);
}

void EmitModule(const Kernel* kernel, llvm::Module& module) {
  Emitter e(module);
  if (kernel == nullptr) {
    Team team = Team::OfNewEntry(e, kCheckInsideName, 2, 4);
    EmitCheckInside(team);
    e.CreateRetVoid();
    return;
  }
  const int pointers = Count(kernel->buffers);
  for (const Entry entry : EntriesOf(*kernel)) {
    const bool is_epilogue = entry == Entry::kEpilogue;
    const std::string name = EntryName(*kernel, entry);
    Team team = entry == Entry::kTogether
                    ? Team::OfNewEntryForCalls(e, name, pointers, kernel->num_parameters)
                    : Team::OfNewEntry(e, name, pointers, kernel->num_parameters, is_epilogue);
    is_epilogue ? EmitThreadNest(*kernel, entry, team) : EmitWork(*kernel, team);
    e.CreateRetVoid();
  }
  InlineMathLibrary(module);
}

absl::StatusOr<std::string> CompilePtx(const Kernel* kernel) {
  return Compile(kPtxHeading, kernel ? Encode(*kernel) : "",
                 [&](llvm::Module& module) { EmitModule(kernel, module); });
}

absl::StatusOr<std::string> CompilePtx(const Region& region) {
  return Compile(kRegionPtxHeading, Encode(region),
                 [&](llvm::Module& module) { EmitModule(region, module); });
}

}  // namespace limber::kernels::cuda
