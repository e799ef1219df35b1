#include "kernels/cpu/llvm/native_library.h"

#include <mutex>

#include "absl/cleanup/cleanup.h"
#include "kernels/codegen/compile.h"
#include "kernels/cpu/helpers.h"
#include "kernels/cpu/llvm/jit.h"
#include "kernels/cpu/manifest.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Program.h"
#include "llvm/Support/TargetSelect.h"
#include "support/arithmetic.h"
#include "support/files.h"
#include "support/status.h"
#include "support/text.h"

namespace limber::kernels::cpu {
namespace {

void RegisterGenerators() {
  LLVMInitializeAArch64TargetInfo();
  LLVMInitializeAArch64Target();
  LLVMInitializeAArch64TargetMC();
  LLVMInitializeAArch64AsmPrinter();
  LLVMInitializeX86TargetInfo();
  LLVMInitializeX86Target();
  LLVMInitializeX86TargetMC();
  LLVMInitializeX86AsmPrinter();
}

Processor With(Processor processor, std::set<std::string> features) {
  processor.features.merge(features);
  return processor;
}

void EmitNote(const Manifest& manifest, llvm::Module& module) {
  llvm::Constant* bytes =
      llvm::ConstantDataArray::getString(module.getContext(), NoteOf(manifest), /*AddNull=*/false);
  auto* note =
      llvm::cast<llvm::GlobalVariable>(module.getOrInsertGlobal(kNoteName, bytes->getType()));
  note->setInitializer(bytes);
  note->setConstant(true);
  note->setSection(".note.limber");
  note->setAlignment(llvm::Align(4));
}

// Each helper becomes a jump through a table that the runtime fills. The library then asks the
// system's loader for nothing of Limber's, and works wherever in the process the runtime is.
void EmitJumpsToHelpers(llvm::Module& module) {
  llvm::IRBuilder<> builder(module.getContext());
  llvm::Type* addresses = llvm::ArrayType::get(builder.getPtrTy(), Helpers().size());
  auto* table = llvm::cast<llvm::GlobalVariable>(module.getOrInsertGlobal(kHelpersName, addresses));
  table->setInitializer(llvm::Constant::getNullValue(addresses));
  llvm::FunctionType* any = llvm::FunctionType::get(builder.getVoidTy(), /*isVarArg=*/true);
  for (int h = 0; h < Count(Helpers()); ++h) {
    llvm::Function* jump =
        llvm::Function::Create(any, llvm::Function::ExternalLinkage, Helpers()[h].name, module);
    jump->setVisibility(llvm::Function::HiddenVisibility);
    jump->addFnAttr("thunk");  // It passes on whatever arguments and results there are.
    builder.SetInsertPoint(llvm::BasicBlock::Create(module.getContext(), "", jump));
    llvm::Value* slot = builder.CreateConstGEP1_64(builder.getPtrTy(), table, h);
    builder.CreateCall(any, builder.CreateLoad(builder.getPtrTy(), slot))
        ->setTailCallKind(llvm::CallInst::TCK_MustTail);
    builder.CreateRetVoid();
  }
}

absl::StatusOr<std::string> FindLinker(const LibraryOptions& options, const Processor& processor) {
  const bool is_foreign = processor.architecture != HostProcessor().architecture;
  const std::string usual = is_foreign ? processor.architecture + "-linux-gnu-ld" : "ld";
  const std::string& name = options.linker.empty() ? usual : options.linker;
  const llvm::ErrorOr<std::string> path = llvm::sys::findProgramByName(name);
  if (path && llvm::sys::fs::can_execute(*path)) return *path;
  return absl::NotFoundError(absl::StrCat("cannot find the linker ", Quoted(name),
                                          "\n  hint: install binutils for ", processor.architecture,
                                          ", or name another linker with --linker"));
}

absl::Status Link(const std::string& linker, absl::Span<const std::string> objects,
                  const std::string& path) {
  llvm::SmallString<0> made;
  if (const std::error_code error = llvm::sys::fs::createUniqueDirectory("limber", made))
    return absl::UnavailableError("cannot make a temporary folder: " + error.message());
  const std::string folder(made);
  const absl::Cleanup remover = [&] { std::ignore = llvm::sys::fs::remove_directories(folder); };
  const std::string output = folder + "/linked.so";
  std::vector<std::string> command = {linker, "-shared", "-Bsymbolic", "-o", output};
  for (int o = 0; o < Count(objects); ++o) {
    command.push_back(absl::StrCat(folder, "/", o, ".o"));
    RETURN_IF_ERROR(WriteFileAtomically(command.back(), {objects[o]}));
  }
  const std::vector<llvm::StringRef> arguments(command.begin(), command.end());
  if (llvm::sys::ExecuteAndWait(linker, arguments) != 0)
    return absl::UnknownError(absl::StrCat("the linker ", Quoted(linker), " failed"));
  ASSIGN_OR_RETURN(const Bytes library, MapFile(output));
  return WriteFileAtomically(path, {library.view()});
}

}  // namespace

const std::map<std::string, Processor>& NamedProcessors() {
  static const auto* const processors = [] {
    const Processor avx2 = {"x86_64",
                            {"sse3", "ssse3", "sse4.1", "sse4.2", "popcnt", "avx", "avx2", "bmi",
                             "bmi2", "f16c", "fma"}};
    const Processor avx512 = With(avx2, {"avx512f", "avx512bw", "avx512dq", "avx512vl"});
    return new std::map<std::string, Processor>{{"host", HostProcessor()},
                                                {"avx2", avx2},
                                                {"avx512", avx512},
                                                {"avx512-vnni", With(avx512, {"avx512vnni"})},
                                                {"neon", {"aarch64", {"neon"}}}};
  }();
  return *processors;
}

absl::Status WriteNativeLibrary(KernelList kernels, RegionList regions,
                                const std::string& fingerprint, const LibraryOptions& options) {
  static std::once_flag once;
  std::call_once(once, RegisterGenerators);
  const Manifest manifest = {ThisRelease(), fingerprint, NamedProcessors().at(options.cpu)};
  ASSIGN_OR_RETURN(const std::string linker, FindLinker(options, manifest.processor));
  Target target = TargetOf(manifest.processor);
  target.tuning = options.cpu == "host" ? HostTarget().cpu : "generic";
  target.prefers_many_streams = true;  // That only adds tiles, so the runtime may choose.

  const Listing listing(kernels, regions, target, Listing::Naming::kByPosition);
  ASSIGN_OR_RETURN(std::vector<std::string> objects, CompileListing(listing, ObjectCache("")));
  const auto emit_glue = [&](llvm::Module& module) {
    EmitNote(manifest, module);
    EmitJumpsToHelpers(module);
  };
  ASSIGN_OR_RETURN(objects.emplace_back(),
                   codegen::Compile({target.triple, target.cpu, target.features},
                                    llvm::CodeGenFileType::ObjectFile, emit_glue));
  return Link(linker, objects, options.path);
}

}  // namespace limber::kernels::cpu
