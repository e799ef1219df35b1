#include "kernels/codegen/compile.h"

#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Verifier.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Target/TargetMachine.h"
#include "support/status.h"

namespace limber::kernels::codegen {
namespace {

// The emitters have already placed and vectorised everything, so a clean-up is all that is left.
constexpr char kPasses[] =
    "function(sroa,early-cse,instcombine<no-verify-fixpoint>,simplifycfg,loop-mssa(licm))";

void Optimize(llvm::Module& module, llvm::TargetMachine& generator) {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager call_graph;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&generator);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(call_graph);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, call_graph, modules);
  llvm::ModulePassManager passes;
  llvm::cantFail(builder.parsePassPipeline(passes, kPasses));
  passes.run(module, modules);
}

}  // namespace

absl::StatusOr<std::string> Compile(const Machine& machine, llvm::CodeGenFileType form,
                                    absl::FunctionRef<void(llvm::Module&)> emit,
                                    llvm::CodeGenOptLevel effort) {
  std::string complaint;
  const llvm::Target* backend = llvm::TargetRegistry::lookupTarget(machine.triple, complaint);
  if (backend == nullptr)
    return Unsupported("LLVM cannot generate code for ", machine.triple, ": ", complaint);
  const std::unique_ptr<llvm::TargetMachine> generator(
      backend->createTargetMachine(machine.triple, machine.cpu, machine.features, {},
                                   llvm::Reloc::PIC_, llvm::CodeModel::Small, effort));

  llvm::LLVMContext context;
  context.setDiscardValueNames(true);
  llvm::Module module("limber", context);
  module.setTargetTriple(machine.triple);
  module.setDataLayout(generator->createDataLayout());
  emit(module);

  llvm::raw_string_ostream complaints(complaint);
  if (llvm::verifyModule(module, &complaints))
    return absl::InternalError("generated invalid code: " + complaint);
  Optimize(module, *generator);

  llvm::SmallString<0> file;
  llvm::raw_svector_ostream stream(file);
  {
    llvm::legacy::PassManager passes;  // Assembly is flushed as it is destroyed.
    if (generator->addPassesToEmitFile(passes, stream, nullptr, form))
      return Unsupported("LLVM cannot write code for ", machine.triple);
    passes.run(module);
  }
  return std::string(file.str());
}

}  // namespace limber::kernels::codegen
